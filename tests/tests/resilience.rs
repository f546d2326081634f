//! Kills, a full disk, and clients that misbehave.

#![cfg(test)]

use rand::{Rng, SeedableRng, rngs::StdRng};
use std::time::Duration;
use stillme_proto::v1::{self, Directive};
use stillme_recordings::simulate::Person;
use stillme_tests::{Calls, Server, pointer, user};
use tonic::Status;

/// What the server has acknowledged.
#[derive(Debug, Default)]
struct Promises {
    enrolled: Vec<String>,
    erased: Vec<String>,
    challenged: Vec<(String, Option<v1::Challenge>)>,
    terminated: Vec<String>,
}

async fn enrol_and_erase(calls: &Calls, round: u32, promises: &mut Promises) -> Result<(), Status> {
    for count in 0u64.. {
        let name = format!("{round}-{count}");
        // Typing is fitted in milliseconds, so kills fall on commits and not only on training.
        let typing = Person::new(count).typing_session(round.into(), 300);
        calls.enrol(Default::default(), [(name.clone(), typing)]).await?;
        if count % 2 == u64::from(round % 2) {
            promises.enrolled.push(name);
        } else {
            calls.erase(&name).await?;
            promises.erased.push(name);
        }
    }
    Ok(())
}

async fn challenge_and_terminate(
    calls: &Calls,
    round: u32,
    promises: &mut Promises,
) -> Result<(), Status> {
    for count in 0u64.. {
        let (session_id, user_id) = (format!("{round}-{count}"), user(count % 4));
        let authentication = v1::Authentication::Strong.into();
        let request =
            v1::OpenSessionRequest { session_id, user_id, authentication, ..Default::default() };
        let mut feed = calls.open_with(request).await?;
        let decision =
            calls.submit(feed.batch(pointer(100, count, 1000).events())).await?.decision.unwrap();
        if count % 2 == 0 {
            calls.terminate(&feed.id).await?;
            promises.terminated.push(feed.id);
        } else if decision.challenge.is_some() {
            promises.challenged.push((feed.id, decision.challenge));
        }
    }
    Ok(())
}

async fn check(calls: &Calls, promises: &Promises) {
    for name in &promises.enrolled {
        assert!(calls.status(name).await.sources[0].ready, "{name} lost their profile");
    }
    for name in &promises.erased {
        assert_eq!(calls.status(name).await.version, 0, "{name} came back");
    }
    for (session, challenge) in &promises.challenged {
        assert_eq!(calls.decision(session).await.unwrap().challenge, *challenge);
    }
    for session in &promises.terminated {
        assert_eq!(calls.decision(session).await.unwrap().directive(), Directive::Terminate);
    }
}

/// `KILLS=200` makes it the long run.
#[tokio::test]
async fn what_was_acknowledged_survives_kills_at_random_moments() {
    let kills: u32 = std::env::var("KILLS").map_or(5, |kills| kills.parse().unwrap());
    let (mut server, mut rng) =
        (Server::start("policy.challenge_ttl = '1day'"), StdRng::seed_from_u64(1));
    server.connect().await.enrol_people(4).await;
    let mut all = Vec::new();
    let kinds = |promises: &Promises| {
        let Promises { enrolled, erased, challenged, terminated } = promises;
        [enrolled.len(), erased.len(), challenged.len(), terminated.len()]
    };
    let mut totals = [0; 4];
    for round in 0u32.. {
        // A busy machine may need more rounds before each kind has been acknowledged.
        if round >= kills && !totals.contains(&0) {
            println!("{round} kills; enrolments, erasures, challenges, terminations: {totals:?}");
            break;
        }
        assert!(round < kills + 30, "some kind was never acknowledged: {totals:?}");
        let (calls, [mut profiles, mut sessions]) =
            (server.connect().await, <[Promises; 2]>::default());
        let kill = async {
            tokio::time::sleep(Duration::from_millis(
                rng.random_range(20..600) * u64::from(1 + round.saturating_sub(kills)),
            ))
            .await;
            server.kill();
        };
        let ended = tokio::join!(
            enrol_and_erase(&calls, round, &mut profiles),
            challenge_and_terminate(&calls, round, &mut sessions),
            kill
        );
        assert!(ended.0.is_err() && ended.1.is_err());
        server.restart();
        for promises in [profiles, sessions] {
            check(&server.connect().await, &promises).await;
            totals = std::array::from_fn(|kind| totals[kind] + kinds(&promises)[kind]);
            all.push(promises);
        }
    }
    let calls = server.connect().await;
    for promises in &all {
        check(&calls, promises).await;
    }
}

/// These read `/proc` and change another process's limits.
#[cfg(target_os = "linux")]
mod linux {
    use super::*;
    use rustix::process::{Resource, Rlimit, prlimit};
    use std::{io::Write, net::TcpStream};
    use stillme_tests::eventually;
    use tonic::Code;

    fn limit(server: &Server, resource: Resource, bytes: u64) {
        prlimit(Some(server.pid()), resource, Rlimit { current: Some(bytes), maximum: None })
            .unwrap();
    }

    /// Open descriptors, and resident mebibytes.
    fn footprint(server: &Server) -> (usize, u64) {
        let process = format!("/proc/{}", server.pid().as_raw_nonzero());
        let status = std::fs::read_to_string(format!("{process}/status")).unwrap();
        let resident = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap();
        (
            std::fs::read_dir(format!("{process}/fd")).unwrap().count(),
            resident.parse::<u64>().unwrap() >> 10,
        )
    }

    #[tokio::test]
    async fn a_full_disk_refuses_writes_in_plain_view_and_destroys_nothing() {
        let mut server = Server::on("sled", "");
        let calls = server.connect().await;
        calls.enrol_people(3).await;
        let challenged = calls.open("before", &user(0)).await.lose_to_a_stranger().await;
        let mut owner = calls.open("owner", &user(1)).await;
        calls.open("during", &user(2)).await;

        limit(&server, Resource::Fsize, 1);
        let refused =
            calls.enrol(Default::default(), [(user(1), pointer(100, 0, 4000))]).await.unwrap_err();
        assert!(
            refused.code() == Code::Unavailable && refused.message().contains("too large"),
            "{refused:?}"
        );
        assert_eq!(calls.terminate("during").await.unwrap_err().code(), Code::Unavailable);
        assert!(owner.play(&pointer(1, 1, 1000)).await.score.is_some());
        eventually("health says so", async || {
            server.http("GET /healthz", &[], "").1.contains("degraded").then_some(())
        })
        .await;

        server.restart();
        let calls = server.connect().await;
        assert_eq!(calls.decision("before").await.unwrap().challenge, challenged.challenge);
        calls.open("after", &user(1)).await.lose_to_a_stranger().await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn misbehaving_clients_hold_up_nobody_and_leave_nothing_behind() {
        const MEMORY_CAP_MIB: u64 = 300;
        let server = Server::on("sled", "limits.connections = 100");
        let calls = server.connect().await;
        calls.enrol_people(3).await;
        let mut bystander = calls.open("bystander", &user(0)).await;
        let (descriptors, memory) = footprint(&server);
        let mut after_first_round = memory;

        for round in 1..=3 {
            // Ending its runtime makes the client vanish, as if its process had been killed.
            let unruly = tokio::runtime::Runtime::new().unwrap();
            let options = stillme_client::ConnectOptions::new(&server.url, &server.key);
            let unknown =
                v1::EventBatch { session_id: "x".repeat(200), sequence: 1, ..Default::default() };
            let flood =
                std::iter::repeat_n(v1::StreamEventsRequest { batch: Some(unknown) }, 1_000_000);
            let never_read = unruly.spawn(async move {
                let mut sessions = Calls(options.connect().await.unwrap()).sessions();
                sessions.stream_events(tokio_stream::iter(flood)).await.unwrap()
            });
            let never_read = never_read.await.unwrap();
            let huge = v1::EventBatch { session_id: "x".repeat(3 << 20), ..Default::default() };
            assert_eq!(
                server.connect().await.submit(huge).await.unwrap_err().code(),
                Code::OutOfRange
            );
            let addresses = [server.url.strip_prefix("http://").unwrap(), &server.http_address];
            let half_open = (0..300).filter_map(|count| {
                let mut stream = TcpStream::connect(addresses[count % 2]).ok()?;
                stream.write_all(b"P").ok().map(|()| stream)
            });
            let half_open: Vec<_> = half_open.collect();

            let decision = bystander.play(&pointer(0, round, 1000)).await;
            assert!(decision.directive() == Directive::Allow && decision.score.is_some());
            let peak = footprint(&server);
            assert!(peak.0 <= descriptors + 205 && peak.1 < MEMORY_CAP_MIB, "{peak:?}");
            unruly.shutdown_background();
            drop((never_read, half_open));
            eventually("the descriptors are back", async || {
                (footprint(&server).0 <= descriptors).then_some(())
            })
            .await;
            if round == 1 {
                after_first_round = footprint(&server).1;
            }
        }
        let end = footprint(&server).1;
        println!(
            "resident MiB before, after one round and after three: {memory}, {after_first_round}, {end}"
        );
        assert!(end <= after_first_round + 16);
    }
}
