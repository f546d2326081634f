use crate::Report;

#[derive(Debug, clap::Subcommand)]
pub enum Protocol {}

impl Protocol {
    pub fn run(self) -> anyhow::Result<Report> {
        match self {}
    }
}
