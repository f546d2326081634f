//! Decides who hears of a change, and works through each one's outbox.

use crate::calls::{Caller, authorization, authorize};
use crate::shared_signals::{SigningKey, claims};
use crate::{Receiver, Signals, http_client};
use anyhow::bail;
use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use stillme_engine::{Directive, Reason};
use stillme_store::{Signal, StandingChange, Store};
use tokio::sync::{Notify, OnceCell};

/// Also the longest that a signal waits which another replica queued and did not send.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

pub struct Transmitter {
    store: Arc<Store>,
    issuer: String,
    user_issuer: String,
    outlets: Vec<Outlet>,
    /// Present if there are outlets.
    client: Option<Client>,
    key: OnceCell<SigningKey>,
}

struct Outlet {
    name: String,
    target: Target,
    queued: Notify,
}

enum Target {
    Receiver(Receiver),
    Call(Caller),
}

impl Transmitter {
    /// `issuer` is this transmitter's URL, and `user_issuer` that of whoever names the users.
    pub fn new(
        signals: &Signals,
        issuer: String,
        user_issuer: Option<String>,
        store: Arc<Store>,
    ) -> anyhow::Result<Self> {
        let outlet =
            |name: &String, target| Outlet { name: name.clone(), target, queued: Notify::new() };
        let mut outlets = Vec::new();
        for receiver in &signals.receivers {
            receiver.authorization_file.as_deref().map(authorization).transpose()?;
            outlets.push(outlet(&receiver.name, Target::Receiver(receiver.clone())));
        }
        for call in &signals.calls {
            outlets.push(outlet(&call.name, Target::Call(Caller::new(call.clone())?)));
        }
        let client = (!outlets.is_empty()).then(http_client).transpose()?;
        let user_issuer = user_issuer.unwrap_or_else(|| issuer.clone());
        Ok(Self { store, issuer, user_issuer, outlets, client, key: OnceCell::new() })
    }

    /// The signals to store along with a change, each with its receiver's name.
    pub fn signals(&self, before: Directive, change: &StandingChange) -> Vec<(&str, Signal)> {
        let (hold, directive) = (&change.hold, change.hold.standing.directive());
        let signal = |revocation| Signal {
            id: rand::random(),
            time: hold.changed,
            session: hold.session.clone(),
            user: hold.user.clone(),
            directive,
            reasons: hold.standing.reasons(),
            challenge: hold.standing.challenge().map(|challenge| challenge.id),
            revocation,
        };
        // The provider knows of its own logouts.
        let news = directive != before && !hold.standing.reasons().contains(Reason::LoggedOut);
        let mut signals = Vec::new();
        for Outlet { name, target, .. } in &self.outlets {
            let count = match target {
                Target::Receiver(_) if news => 1 + usize::from(directive == Directive::Terminate),
                // A challenge that is issued again has a new id, which its reporter needs.
                Target::Call(caller) if news || directive == Directive::Challenge => {
                    caller.call.is_on(directive.name()).into()
                }
                _ => 0,
            };
            signals.extend(
                [false, true]
                    .into_iter()
                    .take(count)
                    .map(|revocation| (name.as_str(), signal(revocation))),
            );
        }
        signals
    }

    /// Call it once signals are stored.
    pub fn wake(&self) {
        self.outlets.iter().for_each(|outlet| outlet.queued.notify_one());
    }

    /// Delivers for ever, to each receiver at its own pace. `count` is told each attempt's receiver
    /// and outcome.
    pub async fn run(&self, count: impl Fn(&str, &'static str)) {
        let Some(client) = &self.client else { return };
        futures_util::future::join_all(
            self.outlets.iter().map(|outlet| self.serve(client, outlet, &count)),
        )
        .await;
    }

    /// The transmitter's metadata. Receivers are named in the configuration, so there are no
    /// endpoints for managing streams.
    pub fn configuration(&self) -> Value {
        json!({
            "spec_version": "1_0",
            "issuer": self.issuer,
            "jwks_uri": format!("{}/v1/jwks", self.issuer),
            "delivery_methods_supported": ["urn:ietf:rfc:8935"],
        })
    }

    pub async fn jwks(&self) -> anyhow::Result<Value> {
        Ok(json!({ "keys": [self.key().await?.jwk] }))
    }

    async fn key(&self) -> anyhow::Result<&SigningKey> {
        self.key.get_or_try_init(|| SigningKey::load(&self.store)).await
    }

    async fn serve(&self, client: &Client, outlet: &Outlet, count: &impl Fn(&str, &'static str)) {
        let pauses =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_jitter();
        let pauses = pauses.with_max_delay(Duration::from_secs(30)).without_max_times();
        let complain = |error: &anyhow::Error, _| {
            count(&outlet.name, "failed");
            tracing::warn!(
                receiver = outlet.name,
                error = format!("{error:#}"),
                "a signal will be sent again"
            );
        };
        loop {
            match (|| self.deliver_next(client, outlet)).retry(pauses).notify(complain).await {
                Ok(Some(outcome)) => count(&outlet.name, outcome),
                _ => drop(tokio::time::timeout(IDLE_PAUSE, outlet.queued.notified()).await),
            }
        }
    }

    async fn deliver_next(
        &self,
        client: &Client,
        outlet: &Outlet,
    ) -> anyhow::Result<Option<&'static str>> {
        let Some(claimed) = self.store.claim_signal(&outlet.name).await? else { return Ok(None) };
        let request = match &outlet.target {
            Target::Call(caller) => caller.request(client, &claimed.item).await?,
            Target::Receiver(receiver) => {
                let token = self.key().await?.sign(&claims(
                    &claimed.item,
                    &self.issuer,
                    &self.user_issuer,
                    &receiver.audience,
                ))?;
                let request =
                    client.post(&receiver.url).header(CONTENT_TYPE, "application/secevent+jwt");
                Some(authorize(
                    request.header(ACCEPT, "application/json").body(token),
                    receiver.authorization_file.as_deref(),
                )?)
            }
        };
        // The URL may hold a user's name, which no log does.
        let status = match request {
            Some(request) => request.send().await.map_err(reqwest::Error::without_url)?.status(),
            None => StatusCode::BAD_REQUEST,
        };
        let outcome = match (&outlet.target, status.as_u16()) {
            (_, 200..300) => "delivered",
            (Target::Call(caller), 404) if caller.call.method() == Some(Method::DELETE) => {
                "delivered"
            }
            // The fault is in this signal, so it must not hold up those behind it.
            (_, 400 | 409 | 410 | 413 | 414 | 422) => {
                tracing::error!(receiver = outlet.name, %status, "a signal was refused and is dropped");
                "refused"
            }
            (target, _) => {
                if let (Target::Call(caller), StatusCode::UNAUTHORIZED) = (target, status) {
                    caller.forget_token();
                }
                bail!("the receiver answered {status}")
            }
        };
        claimed.finish().await?;
        Ok(Some(outcome))
    }
}
