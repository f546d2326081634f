//! Load generator for stillme, and the no-op server that it compares with.

mod calls;
mod crowd;
mod engine;
mod hold;
mod latency;
mod machine;
mod noop;
mod overload;
mod process;
mod report;
mod saturate;
mod setup;
mod streams;
mod tally;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::bail;
use clap::{Parser, Subcommand};
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};

use report::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Puts load on a stillme server.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Print one JSON object instead of a table.
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure the most events a second, beside a no-op server that gets the same messages.
    Saturate(saturate::Options),
    /// Keep many sessions going at a real pace, and measure latency and memory.
    Hold(hold::Options),
    /// Time look-ups, unary batches, the browser endpoint and the SDK, beside no-op handlers.
    Calls(calls::Options),
    /// Time the engine alone, on one thread and on several.
    Engine(engine::Options),
    #[command(hide = true)]
    NoopServer,
    /// Becomes `program`, on one core and bound to end with its parent.
    #[command(hide = true)]
    Launch {
        #[arg(long)]
        core: Option<usize>,
        program: OsString,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    let outcome = match command {
        Command::Saturate(options) => measure(json, saturate::run(options)),
        Command::Hold(options) => measure(json, hold::run(options)),
        Command::Calls(options) => measure(json, calls::run(options)),
        Command::Engine(options) => measure(json, async { engine::run(options) }),
        Command::NoopServer => noop::serve(),
        Command::Launch { core, program, arguments } => {
            process::turn_into(core, &program, &arguments)
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// On one thread, since the generator has one core.
fn measure(json: bool, run: impl Future<Output = anyhow::Result<Report>>) -> anyhow::Result<()> {
    let report = runtime::Builder::new_current_thread().enable_all().build()?.block_on(run)?;
    let text = if json { report.json().to_string() } else { report.table() };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Turns SIGINT and SIGTERM into an error, so that the caller cleans up.
async fn interruptible<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}
