//! Copies the prefix cache's pages and checkpoints to a disk cache, and brings them back.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use blake3::{Hash, Hasher};
use kvern_base::log;
use kvern_files::FileStamp;
use kvern_plan::ExportedState;

use super::Engine;
use super::places::Places;
use crate::cache::{PAGE_LEN, PageTable};
use crate::disk::{DiskCache, Entry};
use crate::entry::SequenceId;
use crate::error::Error;
use crate::prompt::Digest;

/// Checkpoints of fewer bytes are all written.
const SMALL_CHECKPOINT: usize = 1 << 20;
/// Larger ones are spaced, so that writing one costs about a hundredth of computing the pages since the last. This is what
/// a byte of it must be worth, in the units of `Engine::token_cost`.
const COST_A_BYTE: usize = 1400;
/// The most pages between them. A restart may have to compute those again.
const MAX_SPACING: usize = 32;

/// An engine's part of a disk cache.
pub(super) struct Persistence {
    disk: DiskCache,
    namespace: Hash,
    /// By the names of the arrays.
    units: HashMap<String, Unit>,
}

/// How one page or slot of an array is held.
struct Unit {
    layout: String,
    bytes: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    Page,
    Checkpoint,
}

/// How far a sequence has been written.
pub(super) struct Saved {
    pages: usize,
    since: SystemTime,
}

impl Saved {
    pub fn new() -> Self {
        Self { pages: 0, since: SystemTime::now() }
    }
}

impl Persistence {
    fn name(&self, kind: Kind, hash: &Digest) -> Hash {
        Hasher::new_keyed(self.namespace.as_bytes()).update(&[kind as u8]).update(hash).finalize()
    }

    fn has(&self, kind: Kind, hash: &Digest) -> bool {
        self.disk.has(&self.name(kind, hash))
    }

    /// A later page counts as older, so that the end of a prefix is evicted before its start.
    fn entry(&self, kind: Kind, hashes: &[Digest], page: usize, saved: &Saved) -> Entry {
        (self.name(kind, &hashes[page]), saved.since - Duration::from_micros(page as u64))
    }

    fn bytes(&self, places: &Places) -> usize {
        places.iter().map(|(array, numbers)| self.units[array].bytes * numbers.len()).sum()
    }
}

impl Engine {
    /// From now on, what is [shared](Self::share) is also written to `disk`, and can be [recalled](Self::recall).
    ///
    /// `files` are all that hold weights, and `other_kernels` names those that make a prompt's embeddings.
    pub fn keep_on_disk(&mut self, disk: DiskCache, files: &[Arc<FileStamp>], other_kernels: &str) {
        let head = self.head.as_ref().map(|head| head.session.kernels());
        let kernels = format!("{:?}", (self.session.kernels(), head, other_kernels));
        let namespace = match disk.namespace(&kernels, files) {
            Ok(namespace) => namespace,
            Err(error) => return warn(&error),
        };
        let windows = self.layout.windows.values().flat_map(|pool| &pool.arrays);
        let of_state = Vec::from_iter(windows.chain(&self.layout.states).cloned());
        let arrays = self.page_places(&[0]).into_iter().map(|(array, _)| array).chain(of_state);
        let samples = match self.export_places(arrays.map(|array| (array, vec![0])).collect()) {
            Ok(samples) => samples,
            Err(error) => return warn(&error),
        };
        let unit = |(array, ExportedState { layout, bytes })| (array, Unit { layout, bytes: bytes.len() });
        self.persistence =
            Some(Persistence { disk, namespace, units: samples.into_iter().map(unit).collect() });
    }

    /// Brings what the disk has of `wanted` into the prefix cache, for a sequence to [adopt](Self::adopt). The pool must
    /// have room for them.
    ///
    /// If it has not done by `deadline`, or finds an entry damaged, it returns how many of `wanted` to ask for again.
    pub fn recall(&mut self, id: SequenceId, wanted: &[u32], deadline: Instant) -> Option<usize> {
        let index = self.index_to_change(id);
        let sequence = &mut self.sequences[index];
        if self.persistence.is_none() || wanted.len() < sequence.computed + PAGE_LEN {
            return None;
        }
        sequence.history.write(sequence.computed, &wanted[sequence.computed..]);
        let hashes = sequence.history.hashes(wanted.len()).to_vec();
        let mut table = PageTable::with_capacity(hashes.len());
        let outcome =
            self.persist(|engine, disk| engine.recall_into(disk, index, &mut table, &hashes, deadline));
        self.pages.shrink(&mut table, 0);
        outcome.flatten().map(|pages| pages * PAGE_LEN)
    }

    /// Writes those of a sequence's shared pages that the disk lacks. Any that must wait are tried again next time.
    pub(super) fn save_pages(&mut self, index: usize) {
        let sequence = &self.sequences[index];
        let unsaved = sequence.saved.pages..sequence.table.shared_tokens() / PAGE_LEN;
        if !unsaved.is_empty() {
            self.persist(|engine, disk| engine.write_pages(disk, index, unsaved));
        }
    }

    /// Writes the checkpoint that a sequence has left after `len` tokens, unless one is there already or just before.
    pub(super) fn save_checkpoint(&mut self, index: usize, len: usize) {
        self.persist(|engine, persistence| {
            let sequence = &engine.sequences[index];
            let hashes = sequence.history.hashes(len);
            let Some(state) = engine.checkpoints.get(hashes) else { return Ok(()) };
            let places = engine.state_places(state, len);
            let bytes = persistence.bytes(&places);
            let pages = bytes * COST_A_BYTE / (engine.token_cost * PAGE_LEN).max(1);
            let spacing = if bytes < SMALL_CHECKPOINT { 0 } else { pages.min(MAX_SPACING) };
            let entry = |page| persistence.entry(Kind::Checkpoint, hashes, page, &sequence.saved);
            let nearby = (0..hashes.len()).rev().take(spacing.max(1));
            if let Some(earlier) = nearby.map(entry).find(|(name, _)| persistence.disk.has_or_awaits(name)) {
                persistence.disk.touch(vec![earlier]);
            } else if hashes.len() >= spacing && persistence.disk.room(bytes) > 0 {
                let entries = vec![entry(hashes.len() - 1)];
                persistence.disk.write(entries, engine.export_bytes(places)?);
            }
            Ok(())
        });
    }

    /// Does some work with the disk, if there is one. After a failure of the back end, there is none.
    fn persist<T>(&mut self, work: impl FnOnce(&mut Self, &Persistence) -> Result<T, Error>) -> Option<T> {
        let persistence = self.persistence.take()?;
        let outcome = work(self, &persistence).inspect_err(|error| warn(error)).ok()?;
        self.persistence = Some(persistence);
        Some(outcome)
    }

    fn write_pages(
        &mut self,
        persistence: &Persistence,
        index: usize,
        pages: Range<usize>,
    ) -> Result<(), Error> {
        let room = persistence.disk.room(persistence.bytes(&self.page_places(&[0])));
        let sequence = &mut self.sequences[index];
        let hashes = sequence.history.hashes(pages.end * PAGE_LEN);
        let (mut known, mut new, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for page in pages {
            let entry = persistence.entry(Kind::Page, hashes, page, &sequence.saved);
            if persistence.disk.has_or_awaits(&entry.0) {
                known.push(entry);
            } else if new.len() < room {
                new.push(entry);
                numbers.push(sequence.table.pages[page]);
            } else {
                break;
            }
            sequence.saved.pages = page + 1;
        }
        persistence.disk.touch(known);
        persistence.disk.write(new, self.export_bytes(self.page_places(&numbers))?);
        Ok(())
    }

    /// `table` holds the pages meanwhile, so that none is evicted for a later one. Returns how many to ask for again.
    fn recall_into(
        &mut self,
        persistence: &Persistence,
        index: usize,
        table: &mut PageTable,
        hashes: &[Digest],
        deadline: Instant,
    ) -> Result<Option<usize>, Error> {
        let is_stored = |hash: &&Digest| self.pages.has(hash) || persistence.has(Kind::Page, hash);
        let stored = hashes.iter().take_while(is_stored).count();
        let can_resume = |&pages: &usize| {
            !self.has_state()
                || self.checkpoints.get(&hashes[..pages]).is_some()
                || persistence.has(Kind::Checkpoint, &hashes[pages - 1])
        };
        let computed = self.sequences[index].computed / PAGE_LEN;
        let usable = (computed + 1..=stored).rev().find(can_resume).unwrap_or(0);
        if stored > usable.max(computed) {
            // This prompt parts from an earlier one here, so the next may well.
            self.checkpoint_at(self.sequences[index].id, stored * PAGE_LEN);
        }
        let hashes = &hashes[..usable];
        self.pages.adopt(table, hashes);
        while let Some(hash) = hashes.get(table.pages.len()) {
            let held = table.pages.len();
            if self.pages().used == self.limits.pages {
                return Ok(None);
            }
            if let Some(evicted) = self.pages.grow(table) {
                self.checkpoints.forget(&mut self.states, &evicted);
            }
            if !self.read_entry(persistence, Kind::Page, hash, self.page_places(&table.pages[held..]))? {
                return Ok(Some(held));
            }
            self.pages.share(table, &hashes[..=held]);
            self.pages.adopt(table, hashes);
            if Instant::now() > deadline {
                return Ok(Some(usable));
            }
        }
        let lacks_checkpoint = self.has_state() && usable > 0 && self.checkpoints.get(hashes).is_none();
        Ok((lacks_checkpoint && !self.read_checkpoint(persistence, index, hashes)?).then(|| usable - 1))
    }

    /// Returns whether its entry was sound.
    fn read_checkpoint(
        &mut self,
        persistence: &Persistence,
        index: usize,
        hashes: &[Digest],
    ) -> Result<bool, Error> {
        let (last, len, mut state) = (hashes.len() - 1, hashes.len() * PAGE_LEN, self.states.open());
        self.states.allocate(&mut state, len);
        let outcome =
            self.read_entry(persistence, Kind::Checkpoint, &hashes[last], self.state_places(&state, len));
        if matches!(outcome, Ok(true)) {
            self.checkpoints.keep(&mut self.states, hashes, &state);
            let entry = persistence.entry(Kind::Checkpoint, hashes, last, &self.sequences[index].saved);
            persistence.disk.touch(vec![entry]);
        }
        self.states.trim(&mut state, 0);
        outcome
    }

    /// Fills these places from an entry, and returns whether that was there and sound.
    fn read_entry(
        &mut self,
        persistence: &Persistence,
        kind: Kind,
        hash: &Digest,
        places: Places,
    ) -> Result<bool, Error> {
        let read = persistence.disk.read(&persistence.name(kind, hash), persistence.bytes(&places));
        let Some(mut rest) = read.as_deref() else { return Ok(false) };
        for (array, numbers) in places {
            let Unit { layout, bytes } = &persistence.units[&array];
            let part = rest.split_off(..bytes * numbers.len()).expect("the entry has each array's bytes");
            let exported = ExportedState { layout: layout.clone(), bytes: part.into() };
            self.session_with(&array).import_state(&array, &numbers, &exported)?;
        }
        Ok(true)
    }

    fn export_bytes(&mut self, places: Places) -> Result<Vec<Vec<u8>>, Error> {
        Ok(self.export_places(places)?.into_iter().map(|(_, exported)| exported.bytes).collect())
    }
}

fn warn(cause: &dyn std::error::Error) {
    log::warn!("going on without the cache on disk: {cause}");
}
