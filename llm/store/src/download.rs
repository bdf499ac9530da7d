//! Downloading one file: written aside, resumed, verified, and only then renamed into the cache.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::Preflight;
use crate::cache::{Cache, create_parent, is_complete};
use crate::client::{Client, RemoteFile};
use crate::error::Fault;
use crate::name::is_digest;

const CHUNK_BYTES: usize = 1 << 18;
/// How much of a GGUF file is first searched for its header. Each further look takes twice as much.
const FIRST_LOOK_BYTES: u64 = 1 << 16;

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// Its path in the repository.
    pub file: &'a str,
    /// The bytes on disk, including those of an earlier attempt.
    pub done: u64,
    /// Its size.
    pub total: u64,
}

/// Makes sure that the snapshot of `commit` holds `file`. The download stops as soon as `preflight` refuses its
/// header.
pub(crate) fn ensure(
    client: &Client,
    cache: &Cache,
    commit: &str,
    file: &RemoteFile,
    preflight: Option<&dyn Preflight>,
    progress: &mut dyn FnMut(Progress),
) -> Result<(), Fault> {
    let is_there = || is_complete(&cache.snapshot(commit).join(&file.path), file);
    match file.digest() {
        _ if is_there() => return Ok(()),
        digest if is_digest(digest) => {}
        // The hub lists a gated repository for anyone, with its digests masked.
        digest if digest.starts_with('*') => return Err(client.gated()),
        digest => return Err(Fault::BadAnswer(format!("{digest:?} is not a digest"))),
    }
    let _lock = cache.lock(file.digest(), &file.path)?;
    let blob = cache.blob(file);
    if is_there() {
        return Ok(());
    }
    if !is_complete(&blob, file) {
        let aside = cache.partial(file);
        let partial = Partial::open(aside.clone()).map_err(Fault::disk(&aside))?;
        let next_look = Some(FIRST_LOOK_BYTES);
        Download { client, commit, file, partial, preflight, next_look, progress }.run()?;
        fs::rename(&aside, &blob).map_err(Fault::disk(&blob))?;
    }
    cache.link(commit, file)
}

/// The bytes that have arrived so far, and their digest.
struct Partial {
    path: PathBuf,
    file: File,
    len: u64,
    hasher: Sha256,
}

impl Partial {
    fn open(path: PathBuf) -> io::Result<Self> {
        create_parent(&path)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        let mut partial = Self { path, file, len: 0, hasher: Sha256::new() };
        let mut chunk = vec![0; CHUNK_BYTES];
        while let len @ 1.. = partial.file.read(&mut chunk)? {
            partial.count(&chunk[..len]);
        }
        Ok(partial)
    }

    fn count(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.count(bytes);
        self.file.write_all(bytes).map_err(Fault::disk(&self.path))
    }

    /// Judges the model once its header has arrived, and discards the bytes of one that cannot run.
    fn check_header(
        &mut self,
        preflight: &dyn Preflight,
        name: &str,
        next_look: &mut Option<u64>,
    ) -> Result<(), Fault> {
        while let Some(len) = next_look.filter(|&len| len <= self.len) {
            let mut start = Vec::new();
            File::open(&self.path)
                .and_then(|file| file.take(len).read_to_end(&mut start))
                .map_err(Fault::disk(&self.path))?;
            match preflight.check_header(name, &start) {
                Ok(has_passed) => *next_look = (!has_passed).then_some(2 * len),
                Err(reason) => return self.clear().and(Err(Fault::Unrunnable(reason))),
            }
        }
        Ok(())
    }

    fn clear(&mut self) -> Result<(), Fault> {
        (self.len, self.hasher) = (0, Sha256::new());
        self.file.set_len(0).and_then(|()| self.file.rewind()).map_err(Fault::disk(&self.path))
    }
}

struct Download<'a> {
    client: &'a Client<'a>,
    commit: &'a str,
    file: &'a RemoteFile,
    partial: Partial,
    preflight: Option<&'a dyn Preflight>,
    /// The length at which to look for the header, until it has passed.
    next_look: Option<u64>,
    progress: &'a mut dyn FnMut(Progress),
}

impl Download<'_> {
    fn run(mut self) -> Result<(), Fault> {
        let resumed = self.partial.len > 0;
        match self.complete() {
            // What an earlier run left may be the cause.
            Err(Fault::Corrupt { .. } | Fault::Unrunnable(_)) if resumed => self.complete(),
            result => result,
        }?;
        self.partial.file.sync_all().map_err(Fault::disk(&self.partial.path))
    }

    /// Fetches the rest and verifies the whole, which is discarded if it is wrong.
    fn complete(&mut self) -> Result<(), Fault> {
        let (client, mut furthest) = (self.client, self.partial.len);
        client.retrying(|advanced| {
            let result = self.fetch_rest();
            *advanced = self.partial.len > furthest;
            furthest = furthest.max(self.partial.len);
            result
        })?;

        let digest: String =
            self.partial.hasher.clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        let cause = match self.file.sha256() {
            _ if self.partial.len > self.file.size => format!("it is longer than {} bytes", self.file.size),
            Some(expected) if !digest.eq_ignore_ascii_case(expected) => {
                format!("its SHA-256 is {digest}, not {expected}")
            }
            _ => return Ok(()),
        };
        self.partial.clear()?;
        Err(Fault::Corrupt { file: self.file.path.clone(), cause })
    }

    /// Makes one request, and succeeds if at least the whole size is then on disk.
    fn fetch_rest(&mut self) -> Result<(), Fault> {
        let Self { client, commit, file, partial, preflight, next_look, progress } = self;
        if partial.len >= file.size {
            return Ok(());
        }
        let (start, body) = client.open(commit, file, partial.len)?;
        if start < partial.len {
            partial.clear()?;
        }
        // One byte too many is enough to show that the file is too long.
        let mut body = body.into_reader().take((file.size - start).saturating_add(1));
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            progress(Progress { file: &file.path, done: partial.len.min(file.size), total: file.size });
            match body.read(&mut chunk).map_err(|error| client.trouble(&file.path, error))? {
                0 if partial.len >= file.size => return Ok(()),
                0 => {
                    return Err(client.trouble(
                        &file.path,
                        format!("it ended after {} of {} bytes", partial.len, file.size),
                    ));
                }
                len => partial.append(&chunk[..len])?,
            }
            if let Some(preflight) = preflight {
                partial.check_header(*preflight, &file.path, next_look)?;
            }
        }
    }
}
