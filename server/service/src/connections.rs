//! Bounds the number of connections, and drops those that have gone silent.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};
use tonic::transport::server::{Connected, TcpConnectInfo};

/// For a connection's first bytes.
const OPENING_SILENCE: Duration = Duration::from_secs(10);
/// A live HTTP/2 peer answers a ping within this. Pings only start after the handshake.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Doorway(Arc<Semaphore>);

impl Doorway {
    pub(crate) fn new(connections: usize) -> Self {
        Self(Arc::new(Semaphore::new(connections)))
    }

    /// Past the limit, the connection is closed at once.
    pub(crate) fn admit(&self, stream: TcpStream) -> Option<Connection> {
        let permit = self.0.clone().try_acquire_owned().ok()?;
        stream.set_nodelay(true).ok()?;
        Some(Connection {
            stream,
            heard: false,
            deadline: Box::pin(sleep(OPENING_SILENCE)),
            _permit: permit,
        })
    }
}

impl<S> axum_server::accept::Accept<TcpStream, S> for Doorway {
    type Stream = Connection;
    type Service = S;
    type Future = std::future::Ready<io::Result<(Connection, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let admitted = self.admit(stream).map(|connection| (connection, service));
        std::future::ready(admitted.ok_or_else(|| io::ErrorKind::QuotaExceeded.into()))
    }
}

pub(crate) struct Connection {
    stream: TcpStream,
    /// Since the deadline was set. Moving it with every read would cost more than the read.
    heard: bool,
    deadline: Pin<Box<Sleep>>,
    _permit: OwnedSemaphorePermit,
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Poll::Ready(read) = Pin::new(&mut self.stream).poll_read(cx, buffer) {
            self.heard = true;
            return Poll::Ready(read);
        }
        loop {
            ready!(self.deadline.as_mut().poll(cx));
            if !std::mem::take(&mut self.heard) {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.deadline.as_mut().reset(Instant::now() + SILENCE);
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.stream.connect_info()
    }
}
