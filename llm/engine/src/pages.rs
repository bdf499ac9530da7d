//! Hands out pages of the KV cache, and finds full ones again by the tokens that lead up to them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

/// Tokens in a page.
pub(crate) const PAGE_LEN: usize = 32;

/// The most of `len` tokens that fill whole pages.
pub(crate) fn last_boundary(len: usize) -> usize {
    len - len % PAGE_LEN
}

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

/// Divides the prefix cache: a sequence reuses only what was computed in its own scope.
pub type Scope = [u8; 32];

/// The pages of one sequence.
pub(crate) struct Table {
    pub pages: Vec<i32>,
    pub scope: Scope,
    /// How many of them, from the first, others can find. Those are full, and never change.
    shared: usize,
}

/// Names a full page exactly, so that no collision can give one prompt another's cache.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    /// The serial number of the page before, or [`ROOT`].
    after: u64,
    scope: Scope,
    tokens: [u32; PAGE_LEN],
}

/// What a first page comes after.
const ROOT: u64 = 0;

struct Shared {
    key: Key,
    /// Never given again, so the pages that followed an evicted one cannot be found after another.
    serial: u64,
    users: usize,
    /// Its key in [`PagePool::cached`], while it has no users.
    released: u64,
}

/// The lowest free page goes first: back ends commit memory on use, so the cache stays as small as its peak.
/// When none is free, the cached page that was released earliest goes.
pub(crate) struct PagePool {
    size: usize,
    free: BinaryHeap<Reverse<i32>>,
    cached: BTreeMap<u64, i32>,
    shared: HashMap<i32, Shared>,
    index: HashMap<Key, i32>,
    clock: u64,
}

impl Table {
    pub fn with_capacity(pages: usize) -> Self {
        Self { pages: Vec::with_capacity(pages), scope: Scope::default(), shared: 0 }
    }

    /// The tokens that cannot be written over.
    pub fn shared_tokens(&self) -> usize {
        self.shared * PAGE_LEN
    }
}

impl PagePool {
    pub fn new(size: usize) -> Self {
        let (cached, shared, index) = Default::default();
        Self { size, free: (0..size as i32).map(Reverse).collect(), cached, shared, index, clock: ROOT }
    }

    pub fn counts(&self) -> PageCounts {
        let (free, cached) = (self.free.len(), self.cached.len());
        PageCounts { used: self.size - free - cached, cached, free }
    }

    /// Takes or returns pages until `table` has just enough for `tokens` tokens.
    ///
    /// # Panics
    /// If the pool runs out.
    pub fn fit(&mut self, table: &mut Table, tokens: usize) {
        let pages = tokens.div_ceil(PAGE_LEN);
        // From the last, so that the end of a prefix is evicted before its start.
        table.pages.drain(pages.min(table.pages.len())..).rev().for_each(|page| self.release(page));
        table.shared = table.shared.min(pages);
        table.pages.resize_with(pages, || self.take());
    }

    /// Lets others find the full pages of a table that holds `tokens`.
    pub fn share(&mut self, table: &mut Table, tokens: &[u32]) {
        // A page that another sequence computed meanwhile takes the place of its twin.
        while let Some(key) = self.next_key(table, tokens) {
            if !self.adopt_page(table, &key) {
                let (page, serial) = (table.pages[table.shared], self.tick());
                self.index.insert(key.clone(), page);
                self.shared.insert(page, Shared { key, serial, users: 1, released: 0 });
                table.shared += 1;
            }
        }
    }

    /// Extends the shared pages of `table` with those of `tokens` that can be found.
    pub fn adopt(&mut self, table: &mut Table, tokens: &[u32]) {
        while self.next_key(table, tokens).is_some_and(|key| self.adopt_page(table, &key)) {}
    }

    /// How many tokens the shared pages of `table` would hold after [`Self::adopt`].
    pub fn reach(&self, table: &Table, tokens: &[u32]) -> usize {
        let mut after = self.last_serial(table);
        let found = tokens.as_chunks().0.iter().skip(table.shared).map_while(|&tokens| {
            self.index
                .get(&Key { after, scope: table.scope, tokens })
                .map(|page| after = self.shared[page].serial)
        });
        (table.shared + found.count()) * PAGE_LEN
    }

    fn last_serial(&self, table: &Table) -> u64 {
        table.pages[..table.shared].last().map_or(ROOT, |page| self.shared[page].serial)
    }

    fn next_key(&self, table: &Table, tokens: &[u32]) -> Option<Key> {
        Some(Key {
            after: self.last_serial(table),
            scope: table.scope,
            tokens: *tokens.as_chunks().0.get(table.shared)?,
        })
    }

    fn adopt_page(&mut self, table: &mut Table, key: &Key) -> bool {
        let Some(&page) = self.index.get(key) else { return false };
        let shared = self.shared.get_mut(&page).expect("an indexed page is shared");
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

    fn take(&mut self) -> i32 {
        self.free.pop().map(|Reverse(page)| page).unwrap_or_else(|| {
            let (_, page) = self.cached.pop_first().expect("a step checks that its pages can be had");
            self.index.remove(&self.shared.remove(&page).expect("a cached page is shared").key);
            page
        })
    }

    fn release(&mut self, page: i32) {
        let now = self.tick();
        let Some(shared) = self.shared.get_mut(&page) else { return self.free.push(Reverse(page)) };
        shared.users -= 1;
        if shared.users == 0 {
            shared.released = now;
            self.cached.insert(now, page);
        }
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One page of each token.
    fn prompt(pages: &[u32]) -> Vec<u32> {
        pages.iter().flat_map(|&token| [token; PAGE_LEN]).collect()
    }

    fn computed(pool: &mut PagePool, pages: &[u32]) -> Table {
        let mut table = Table::with_capacity(0);
        pool.fit(&mut table, pages.len() * PAGE_LEN);
        pool.share(&mut table, &prompt(pages));
        table
    }

    fn found(pool: &mut PagePool, pages: &[u32]) -> Vec<i32> {
        let mut table = Table::with_capacity(0);
        pool.adopt(&mut table, &prompt(pages));
        let found = table.pages.clone();
        pool.fit(&mut table, 0);
        found
    }

    #[test]
    fn the_lowest_free_page_goes_first() {
        let mut pool = PagePool::new(6);
        let [mut first, mut second] = [0; 2].map(Table::with_capacity);
        pool.fit(&mut first, 2 * PAGE_LEN + 1);
        pool.fit(&mut second, PAGE_LEN);
        assert_eq!((&first.pages[..], &second.pages[..]), (&[0, 1, 2][..], &[3][..]));

        pool.fit(&mut first, 1);
        pool.fit(&mut second, 4 * PAGE_LEN);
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
            pool.fit(&mut table, 0);
        }
        assert_eq!((found(&mut pool, &[1, 2]), pool.counts().cached), (vec![0, 1], 4));
        assert_eq!(computed(&mut pool, &[7]).pages, [3]);
        assert_eq!([found(&mut pool, &[1, 2]), found(&mut pool, &[3, 4])], [&[0, 1][..], &[2]]);
    }
}
