//! Streams a scripted pointer to a running server, and prints each decision.
//!
//! ```sh
//! stillme serve --data-dir data --listen 127.0.0.1:50051 &
//! cargo run -p stillme-client --example session -- http://127.0.0.1:50051 data/admin.key alice
//! ```

use std::{env, error::Error, fs};

use stillme_client::{
    Authentication, ChallengeOutcome, Client, Directive, Point, PointerAction, PointerEvent,
    SessionOptions,
};
use tokio::time::{Duration, interval};

const EVENTS: i64 = 1_000;
const STEP_MS: i64 = 10;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [url, key_file, user] = arguments.as_slice() else {
        return Err("usage: session URL API_KEY_FILE USER".into());
    };
    let client = Client::connect(url, &fs::read_to_string(key_file)?).await?;
    let session = client.open(SessionOptions::new(user)).await?;
    let mut decisions = session.decisions();

    let mut ticks = interval(Duration::from_millis(STEP_MS as u64));
    let mut pushed = 0;
    while pushed < EVENTS {
        tokio::select! {
            _ = ticks.tick() => {
                session.push_pointer(circling(pushed * STEP_MS));
                pushed += 1;
            }
            Some(decision) = decisions.next() => {
                let decision = decision?;
                println!("{:?}, score {:?}, {:?}", decision.state, decision.score, decision.reasons);
                if let Directive::Challenge(challenge) = decision.directive {
                    // An identity provider would ask for a second factor here.
                    println!("challenged; reporting a pass");
                    let outcome = ChallengeOutcome::Passed(Authentication::SingleFactor);
                    session.report_challenge(&challenge.id, outcome).await?;
                }
            }
        }
    }
    session.flush().await?;
    println!("{:?}", session.counts());
    session.close().await?;
    Ok(())
}

/// Stands in for the events that your application collects.
fn circling(time_ms: i64) -> PointerEvent {
    let (sin, cos) = (time_ms as f32 / 300.0).sin_cos();
    let position = Some(Point { x: 600.0 + 200.0 * cos, y: 400.0 + 200.0 * sin });
    PointerEvent { time_ms, position, action: PointerAction::Move }
}
