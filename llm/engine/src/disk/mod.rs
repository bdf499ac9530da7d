//! The prefix cache on disk: pages and checkpoints that outlive their process. Whatever goes wrong here only costs time.

mod folder;
mod provenance;

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError, mpsc};
use std::time::SystemTime;
use std::{io, thread};

use blake3::{Hash, Hasher};
use kvern_base::log;
use kvern_files::FileStamp;

use folder::Folder;

/// While so much waits to be written, nothing more is taken.
const MAX_BACKLOG: usize = 64 << 20;

/// A folder of entries, and the thread that writes to it. Engines and processes can share one.
#[derive(Clone)]
pub struct DiskCache {
    shared: Arc<Shared>,
    tasks: mpsc::Sender<Task>,
    /// The hash of this program, since any change to a kernel may change its rounding.
    build: Hash,
}

/// An entry's name, and when it counts as last used.
pub(crate) type Entry = (Hash, SystemTime);

/// Each array has an equal part for each entry. With `None`, the entries are there, and have only been used.
struct Task {
    entries: Vec<Entry>,
    arrays: Option<Vec<Vec<u8>>>,
}

struct Shared {
    folder: Folder,
    backlog: Mutex<Backlog>,
    progress: Condvar,
    complaint: Once,
}

#[derive(Default)]
struct Backlog {
    tasks: usize,
    bytes: usize,
    names: HashSet<Hash>,
}

impl DiskCache {
    /// Keeps up to `limit` bytes in a folder of its own within `parent`. `program` is the file that holds this code.
    pub fn open(parent: &Path, limit: u64, program: &Path) -> io::Result<Self> {
        let folder = Folder::open(parent.join("kvern-prefixes"), limit)?;
        let build = provenance::of_program(program)?;
        let shared = Arc::new(Shared {
            folder,
            backlog: Mutex::default(),
            progress: Condvar::new(),
            complaint: Once::new(),
        });
        let (writer, (tasks, inbox)) = (shared.clone(), mpsc::channel());
        thread::Builder::new().name("disk cache".into()).spawn(move || {
            writer.report(writer.folder.recount());
            inbox.into_iter().for_each(|task| writer.perform(task));
        })?;
        Ok(Self { shared, tasks, build })
    }

    /// Waits until all that it has been given is written.
    pub fn flush(&self) {
        drop(self.shared.progress.wait_while(self.shared.backlog(), |backlog| backlog.tasks > 0));
    }

    /// The key for the names of entries that these kernels compute from the weights in these files.
    pub(crate) fn namespace(&self, kernels: &str, files: &[Arc<FileStamp>]) -> io::Result<Hash> {
        let mut hasher = Hasher::new_keyed(self.build.as_bytes());
        hasher.update(folder::MAGIC).update(blake3::hash(kernels.as_bytes()).as_bytes());
        Ok(hasher.update(provenance::of_weights(files)?.as_bytes()).finalize())
    }

    /// Whether an entry can be read.
    pub(crate) fn has(&self, name: &Hash) -> bool {
        self.shared.folder.has(name)
    }

    /// Whether it can be read, or soon will be.
    pub(crate) fn has_or_awaits(&self, name: &Hash) -> bool {
        let is_awaited = self.shared.backlog().names.contains(name);
        is_awaited || self.has(name)
    }

    pub(crate) fn read(&self, name: &Hash, len: usize) -> Option<Vec<u8>> {
        self.shared.folder.read(name, len)
    }

    /// How many entries of this size it can be given now.
    pub(crate) fn room(&self, entry_bytes: usize) -> usize {
        MAX_BACKLOG.saturating_sub(self.shared.backlog().bytes).div_ceil(entry_bytes.max(1))
    }

    /// Each array has an equal part for each entry.
    pub(crate) fn write(&self, entries: Vec<Entry>, arrays: Vec<Vec<u8>>) {
        self.send(Task { entries, arrays: Some(arrays) });
    }

    pub(crate) fn touch(&self, entries: Vec<Entry>) {
        self.send(Task { entries, arrays: None });
    }

    fn send(&self, task: Task) {
        let mut backlog = self.shared.backlog();
        let (bytes, names) = (task.bytes(), Vec::from_iter(task.new_names()));
        if !task.entries.is_empty() && self.tasks.send(task).is_ok() {
            backlog.tasks += 1;
            backlog.bytes += bytes;
            backlog.names.extend(names);
        }
    }
}

impl Task {
    fn bytes(&self) -> usize {
        self.arrays.iter().flatten().map(Vec::len).sum()
    }

    fn new_names(&self) -> impl Iterator<Item = Hash> {
        self.entries.iter().filter(|_| self.arrays.is_some()).map(|&(name, _)| name)
    }
}

impl Shared {
    fn perform(&self, task: Task) {
        match &task.arrays {
            Some(arrays) => self.report(self.write(&task.entries, arrays)),
            None => task.entries.iter().for_each(|(name, used)| self.folder.touch(name, *used)),
        }
        let mut backlog = self.backlog();
        backlog.tasks -= 1;
        backlog.bytes -= task.bytes();
        task.new_names().for_each(|name| _ = backlog.names.remove(&name));
        self.progress.notify_all();
    }

    fn write(&self, entries: &[Entry], arrays: &[Vec<u8>]) -> io::Result<()> {
        for (index, (name, used)) in entries.iter().enumerate() {
            let parts = arrays.iter().map(|array| {
                let len = array.len() / entries.len();
                &array[index * len..][..len]
            });
            self.folder.write(name, *used, &Vec::from_iter(parts))?;
        }
        Ok(())
    }

    fn report(&self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            let folder = self.folder.path.display();
            self.complaint.call_once(|| log::warn!("cannot write to the cache in {folder}: {error}"));
        }
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
