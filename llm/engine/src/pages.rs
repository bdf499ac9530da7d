//! Hands out pages of the KV cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Tokens in a page.
pub(crate) const PAGE_LEN: usize = 32;

/// The pages that no sequence holds.
///
/// The lowest goes first: back ends commit memory on use, so the cache stays as small as its peak.
pub(crate) struct PagePool {
    free: BinaryHeap<Reverse<i32>>,
}

impl PagePool {
    pub fn new(pages: i32) -> Self {
        Self { free: (0..pages).map(Reverse).collect() }
    }

    /// Takes or returns pages until `table` has just enough for `tokens` tokens.
    ///
    /// # Panics
    /// If the pool runs out.
    pub fn fit(&mut self, table: &mut Vec<i32>, tokens: usize) {
        let pages = tokens.div_ceil(PAGE_LEN);
        if pages <= table.len() {
            self.free.extend(table.drain(pages..).map(Reverse));
        } else {
            table.resize_with(pages, || self.free.pop().expect("the pool holds every context in full").0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_free_page_goes_first() {
        let mut pool = PagePool::new(6);
        let (mut first, mut second) = (Vec::new(), Vec::new());
        pool.fit(&mut first, 2 * PAGE_LEN + 1);
        pool.fit(&mut second, PAGE_LEN);
        assert_eq!((&first[..], &second[..]), (&[0, 1, 2][..], &[3][..]));

        pool.fit(&mut first, 1);
        pool.fit(&mut second, 4 * PAGE_LEN);
        assert_eq!((&first[..], &second[..]), (&[0][..], &[3, 1, 2, 4][..]));
    }
}
