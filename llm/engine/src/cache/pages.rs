//! Hands out the pages of full-attention layers, and finds full ones again by their hashes: the prefix cache.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use super::history::PAGE_LEN;
use crate::prompt::Digest;

/// What the pages of the cache are doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PageCounts {
    /// Those that an open sequence holds.
    pub used: usize,
    /// Those that are kept only in case a later prompt begins with them.
    pub cached: usize,
    /// Those that hold nothing.
    pub free: usize,
}

/// The pages of one sequence.
pub(crate) struct PageTable {
    pub pages: Vec<i32>,
    /// How many of them, from the first, others can find. Those are full, and never change.
    shared: usize,
}

struct SharedPage {
    hash: Digest,
    users: usize,
    /// Its key in [`PagePool::cached`], while it has no users.
    released: u64,
}

/// The lowest free page goes first, since back ends commit memory on use. Only when none is free does a cached page go,
/// the one that was released earliest. So the prefix cache in time takes the memory of the whole pool.
#[derive(Default)]
pub(crate) struct PagePool {
    size: usize,
    free: BinaryHeap<Reverse<i32>>,
    cached: BTreeMap<u64, i32>,
    shared: HashMap<i32, SharedPage>,
    by_hash: HashMap<Digest, i32>,
    releases: u64,
}

impl PageTable {
    pub fn with_capacity(pages: usize) -> Self {
        Self { pages: Vec::with_capacity(pages), shared: 0 }
    }

    /// The tokens that cannot be written over.
    pub fn shared_tokens(&self) -> usize {
        self.shared * PAGE_LEN
    }

    /// How many more pages it needs to hold this many tokens.
    pub fn missing(&self, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_LEN).saturating_sub(self.pages.len())
    }
}

impl PagePool {
    pub fn new(size: usize) -> Self {
        Self { size, free: (0..size as i32).map(Reverse).collect(), ..Self::default() }
    }

    pub fn counts(&self) -> PageCounts {
        let (free, cached) = (self.free.len(), self.cached.len());
        PageCounts { used: self.size - free - cached, cached, free }
    }

    pub fn has(&self, hash: &Digest) -> bool {
        self.by_hash.contains_key(hash)
    }

    /// Adds a page to `table`. Returns the hash of the cached page that had to go for it, if one did.
    ///
    /// # Panics
    /// If the pool has run out.
    pub fn grow(&mut self, table: &mut PageTable) -> Option<Digest> {
        if let Some(Reverse(page)) = self.free.pop() {
            table.pages.push(page);
            return None;
        }
        let (_, page) = self.cached.pop_first().expect("a step checks that its pages can be had");
        let evicted = self.shared.remove(&page).expect("a cached page is shared");
        self.by_hash.remove(&evicted.hash);
        table.pages.push(page);
        Some(evicted.hash)
    }

    /// Takes back the pages that `table` does not need for this many tokens.
    pub fn shrink(&mut self, table: &mut PageTable, tokens: usize) {
        let kept = tokens.div_ceil(PAGE_LEN).min(table.pages.len());
        // From the last, so that the end of a prefix is evicted before its start.
        table.pages.drain(kept..).rev().for_each(|page| self.release(page));
        table.shared = table.shared.min(kept);
    }

    /// Lets others find the pages of `table` that have these hashes.
    pub fn share(&mut self, table: &mut PageTable, hashes: &[Digest]) {
        while let Some(&hash) = hashes.get(table.shared) {
            // A page that another sequence computed meanwhile takes the place of its twin.
            if !self.adopt_page(table, &hash) {
                let page = table.pages[table.shared];
                self.by_hash.insert(hash, page);
                self.shared.insert(page, SharedPage { hash, users: 1, released: 0 });
                table.shared += 1;
            }
        }
    }

    /// Extends the shared pages of `table` with those of `hashes` that can be found.
    pub fn adopt(&mut self, table: &mut PageTable, hashes: &[Digest]) {
        while hashes.get(table.shared).is_some_and(|hash| self.adopt_page(table, hash)) {}
    }

    /// How many tokens the shared pages of `table` would hold after [`Self::adopt`].
    pub fn reach(&self, table: &PageTable, hashes: &[Digest]) -> usize {
        let found = hashes.iter().skip(table.shared).take_while(|hash| self.has(hash));
        (table.shared + found.count()) * PAGE_LEN
    }

    fn adopt_page(&mut self, table: &mut PageTable, hash: &Digest) -> bool {
        let Some(&page) = self.by_hash.get(hash) else { return false };
        let shared = self.shared.get_mut(&page).expect("a page with a hash is shared");
        if shared.users == 0 {
            self.cached.remove(&shared.released);
        }
        shared.users += 1;
        match table.pages.get_mut(table.shared) {
            Some(own) => self.free.push(Reverse(std::mem::replace(own, page))),
            None => table.pages.push(page),
        }
        table.shared += 1;
        true
    }

    fn release(&mut self, page: i32) {
        let Some(shared) = self.shared.get_mut(&page) else { return self.free.push(Reverse(page)) };
        shared.users -= 1;
        if shared.users == 0 {
            self.releases += 1;
            shared.released = self.releases;
            self.cached.insert(self.releases, page);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::history::History;

    /// Those of a prompt with one page of each token.
    fn hashes(pages: &[u32]) -> Vec<Digest> {
        let tokens: Vec<u32> = pages.iter().flat_map(|&token| [token; PAGE_LEN]).collect();
        History::new(&[0; 32], &tokens.into(), 0).hashes(pages.len() * PAGE_LEN).to_vec()
    }

    fn grow(pool: &mut PagePool, table: &mut PageTable, tokens: usize) -> Vec<Digest> {
        (0..table.missing(tokens)).filter_map(|_| pool.grow(table)).collect()
    }

    fn computed(pool: &mut PagePool, pages: &[u32]) -> PageTable {
        let mut table = PageTable::with_capacity(0);
        grow(pool, &mut table, pages.len() * PAGE_LEN);
        pool.share(&mut table, &hashes(pages));
        table
    }

    fn found(pool: &mut PagePool, pages: &[u32]) -> Vec<i32> {
        let mut table = PageTable::with_capacity(0);
        pool.adopt(&mut table, &hashes(pages));
        let found = table.pages.clone();
        pool.shrink(&mut table, 0);
        found
    }

    #[test]
    fn the_lowest_free_page_goes_first() {
        let mut pool = PagePool::new(6);
        let [mut first, mut second] = [0; 2].map(PageTable::with_capacity);
        grow(&mut pool, &mut first, 2 * PAGE_LEN + 1);
        grow(&mut pool, &mut second, PAGE_LEN);
        assert_eq!((&first.pages[..], &second.pages[..]), (&[0, 1, 2][..], &[3][..]));

        pool.shrink(&mut first, 1);
        grow(&mut pool, &mut second, 4 * PAGE_LEN);
        assert_eq!((&first.pages[..], &second.pages[..]), (&[0][..], &[3, 1, 2, 4][..]));
    }

    #[test]
    fn a_page_is_found_only_after_its_own_prefix_and_twins_become_one() {
        let mut pool = PagePool::new(9);
        let tables = [&[1, 2, 3][..], &[1, 2, 4], &[5, 2]].map(|pages| computed(&mut pool, pages).pages);
        assert_eq!(tables, [&[0, 1, 2][..], &[0, 1, 5], &[3, 4]]);
        assert_eq!(found(&mut pool, &[5, 2, 3]), [3, 4]);
        assert_eq!(found(&mut pool, &[2, 3]), [0; 0]);
        assert_eq!(pool.counts(), PageCounts { used: 6, cached: 0, free: 3 });
    }

    #[test]
    fn the_end_of_the_stalest_prefix_is_evicted_first() {
        let mut pool = PagePool::new(4);
        for mut table in [[1, 2], [3, 4]].map(|pages| computed(&mut pool, &pages)) {
            pool.shrink(&mut table, 0);
        }
        assert_eq!((found(&mut pool, &[1, 2]), pool.counts().cached), (vec![0, 1], 4));
        let mut table = PageTable::with_capacity(0);
        assert_eq!(grow(&mut pool, &mut table, 1), hashes(&[3, 4])[1..]);
        assert_eq!(table.pages, [3]);
        assert_eq!([found(&mut pool, &[1, 2]), found(&mut pool, &[3, 4])], [&[0, 1][..], &[2]]);
    }
}
