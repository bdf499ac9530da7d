//! What this machine can spare: its cores and its memory.

use std::collections::HashSet;
use std::{fs, thread};

use sysinfo::System;

/// The physical cores within the process's affinity and quota. A second thread on a core only gets in the way.
pub fn cores() -> usize {
    let processors = thread::available_parallelism().map_or(1, usize::from);
    let physical = allowed_cores(|path| fs::read_to_string(path).ok()).or_else(System::physical_core_count);
    physical.map_or(processors, |cores| cores.clamp(1, processors))
}

/// The bytes that the system can spare, within any container's limit.
pub fn free_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    // A container's own figure for what is free leaves out the file cache, which it would give up.
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    // macOS keeps little free, and makes room when it is asked.
    let least = if cfg!(target_os = "macos") { system.total_memory() / 3 * 2 } else { 0 };
    system.available_memory().max(least).min(in_container.unwrap_or(u64::MAX))
}

/// Counts the cores of the processors that Linux allows this thread, from the files that `read` gives.
fn allowed_cores(read: impl Fn(&str) -> Option<String>) -> Option<usize> {
    let status = read("/proc/thread-self/status")?;
    let mut cores = HashSet::new();
    for range in status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        // A processor that is allowed but offline has no topology.
        let siblings =
            |index: usize| read(&format!("/sys/devices/system/cpu/cpu{index}/topology/thread_siblings_list"));
        cores.extend((first.parse().ok()?..=last.parse().ok()?).filter_map(siblings));
    }
    (!cores.is_empty()).then_some(cores.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Processors 0 to 7 are pairs on four cores, 8 and 9 have a core each, and later ones are offline.
    fn cores_among(allowed: &str) -> Option<usize> {
        allowed_cores(|path| match path.strip_prefix("/sys/devices/system/cpu/cpu") {
            None => Some(format!("Name:\tkvern\nCpus_allowed_list:\t{allowed}\n")),
            Some(rest) => match rest.split_once('/')?.0.parse::<usize>().ok()? {
                index @ ..8 => Some(format!("{},{}\n", index % 4, index % 4 + 4)),
                index @ ..10 => Some(format!("{index}\n")),
                _ => None,
            },
        })
    }

    #[test]
    fn processors_that_share_a_core_count_once() {
        let lists = ["0-63", "0-3", "0,4", "1,4-5,9", "20-23", "x"];
        assert_eq!(lists.map(cores_among), [Some(6), Some(4), Some(1), Some(3), None, None]);
    }
}
