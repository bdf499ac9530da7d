//! Where pages and checkpoints lie on the back end, for copying them off it and back.

use kvern_plan::{ExportedState, Session};

use super::Engine;
use crate::cache::State;
use crate::error::Error;

/// Some of the model's caches by name, each with pages or slots in it.
pub(super) type Places = Vec<(String, Vec<usize>)>;

impl Engine {
    pub(super) fn export_places(&mut self, places: Places) -> Result<Vec<(String, ExportedState)>, Error> {
        let mut arrays = Vec::new();
        for (name, numbers) in places {
            let exported = self.session_with(&name).export_state(&name, &numbers)?;
            arrays.push((name, exported));
        }
        Ok(arrays)
    }

    /// The session that has the cache of this name.
    pub(super) fn session_with(&mut self, array: &String) -> &mut Session {
        let head = self.head.as_mut().filter(|head| head.arrays().contains(array));
        head.map_or(&mut self.session, |head| &mut head.session)
    }

    pub(super) fn page_places(&self, pages: &[i32]) -> Places {
        let of_head = self.head.iter().flat_map(|head| head.arrays());
        in_each(self.layout.full.arrays.iter().chain(of_head), pages)
    }

    /// The windows and slot of a checkpoint after `len` tokens.
    pub(super) fn state_places(&self, state: &State, len: usize) -> Places {
        let mut places = in_each(&self.layout.states, &Vec::from_iter(state.slot(len)));
        for (pool, window) in self.layout.windows.values().zip(&state.windows) {
            places.extend(in_each(&pool.arrays, &window.pages));
        }
        places
    }
}

fn in_each<'a>(arrays: impl IntoIterator<Item = &'a String>, numbers: &[i32]) -> Places {
    let numbers = Vec::from_iter(numbers.iter().map(|&number| number as usize));
    arrays.into_iter().filter(|_| !numbers.is_empty()).map(|name| (name.clone(), numbers.clone())).collect()
}
