//! Cores, CPU time and memory. Outside Linux nothing is pinned, and the figures are left out.

use std::path::{Path, PathBuf};
use std::{fs, io, time::Duration};
use tokio::sync::watch;

/// The unit of /proc's CPU times, which is fixed for programs whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

/// User and system time of all the process's threads.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name before the fields may hold spaces and brackets. These are fields 14 and 15.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| Some(TICK * ticks.parse::<u32>().ok()?)).sum()
}

/// What a server takes up. Nothing is known of one that runs elsewhere.
#[derive(Default)]
pub struct Footprint {
    pub pid: Option<u32>,
    disk_bytes: Option<watch::Receiver<u64>>,
}

impl Footprint {
    pub fn of(pid: Option<u32>) -> Self {
        Self { pid, disk_bytes: None }
    }

    /// Keeps measuring the folder, on a thread of its own.
    pub fn with_disk(self, folder: PathBuf) -> Self {
        const PAUSE: Duration = Duration::from_secs(30);
        let (sender, disk_bytes) = watch::channel(bytes_under(&folder));
        std::thread::spawn(move || {
            while sender.send(bytes_under(&folder)).is_ok() {
                std::thread::sleep(PAUSE);
            }
        });
        Self { disk_bytes: Some(disk_bytes), ..self }
    }

    pub fn resident_bytes(&self) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid?)).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
        Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0)
    }

    pub fn disk_bytes(&self) -> Option<u64> {
        Some(*self.disk_bytes.as_ref()?.borrow())
    }
}

/// Files come and go meanwhile.
fn bytes_under(folder: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(folder).into_iter();
    entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}

/// Measures a process's CPU time from now on.
pub struct CpuClock(Option<(u32, Duration)>);

impl CpuClock {
    pub fn start(pid: Option<u32>) -> Self {
        Self(pid.and_then(|pid| Some((pid, cpu_time(pid)?))))
    }

    pub fn own() -> Self {
        Self::start(Some(std::process::id()))
    }

    pub fn seconds(&self) -> Option<f64> {
        let (pid, start) = self.0?;
        Some(cpu_time(pid)?.saturating_sub(start).as_secs_f64())
    }
}

/// Where there are two cores, pins this thread to the first and returns the last, for the servers.
/// The last is the least likely to be the first one's hyperthread.
#[cfg(target_os = "linux")]
pub fn share_cores() -> io::Result<Option<usize>> {
    use rustix::thread::{CpuSet, sched_getaffinity};
    let allowed = sched_getaffinity(None)?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let (Some(own), Some(other)) = (cores.next(), cores.next_back()) else { return Ok(None) };
    pin(own)?;
    Ok(Some(other))
}

/// Pins this process, and has it killed when its parent ends in any way. Both outlast `exec`.
#[cfg(target_os = "linux")]
pub fn confine(core: Option<usize>) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    core.map_or(Ok(()), pin)
}

#[cfg(target_os = "linux")]
fn pin(core: usize) -> io::Result<()> {
    let mut cores = rustix::thread::CpuSet::new();
    cores.set(core);
    Ok(rustix::thread::sched_setaffinity(None, &cores)?)
}

#[cfg(not(target_os = "linux"))]
pub fn share_cores() -> io::Result<Option<usize>> {
    Ok(None)
}

#[cfg(not(target_os = "linux"))]
pub fn confine(_core: Option<usize>) -> io::Result<()> {
    Ok(())
}
