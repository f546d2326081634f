//! `stillme audit`.

use crate::output::{self, Output, timestamp, two_places};
use crate::place::{Place, Store};
use humantime_serde::re::humantime;
use std::time::{SystemTime, UNIX_EPOCH};
use stillme_eval::Table;
use stillme_proto::v1::{self, admin_service_client::AdminServiceClient};

#[derive(clap::Args)]
pub struct Audit {
    #[command(flatten)]
    place: Place,
    /// Only entries about this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// From this time: an age such as 2h, or UTC such as 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    since: Option<i64>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    until: Option<i64>,
}

impl Audit {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let mut request = v1::QueryAuditRequest {
            user_id: self.user.unwrap_or_default(),
            start_time_ms: self.since.unwrap_or(0),
            end_time_ms: self.until.unwrap_or(0),
            page_size: 1000,
            page_token: String::new(),
        };
        let print_pages = async |connection| {
            let mut client = AdminServiceClient::new(connection);
            loop {
                let page = client.query_audit(request.clone()).await?.into_inner();
                print(&page.entries, output)?;
                request.page_token = page.next_page_token;
                if request.page_token.is_empty() {
                    return Ok(());
                }
            }
        };
        self.place.with(Store::MustExist, print_pages).await
    }
}

fn print(entries: &[v1::AuditEntry], output: Output) -> anyhow::Result<()> {
    if output.json {
        return entries.iter().map(stillme_service::json::audit_entry).try_for_each(output::line);
    }
    let mut table = Table::new(
        "Audit log",
        ["time", "action", "by", "user", "session", "score", "reasons", "detail"],
    );
    for entry in entries {
        let (time, score, reasons) =
            (timestamp(entry.time_ms), two_places(entry.score), entry.reasons.join(", "));
        table.row([
            &time,
            &entry.action,
            &entry.actor,
            &entry.user_id,
            &entry.session_id,
            &score,
            &reasons,
            &entry.detail,
        ]);
    }
    output::line(table)
}

fn time_ms(text: &str) -> Result<i64, String> {
    let by_age =
        humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
    let time = by_age.or_else(|| humantime::parse_rfc3339_weak(text).ok());
    let time = time.ok_or("not an age such as 2h, nor a time such as 2027-01-31T09:00:00Z")?;
    // On the wire, 0 is no bound.
    Ok(time.duration_since(UNIX_EPOCH).map_or(1, |since| since.as_millis().max(1) as i64))
}
