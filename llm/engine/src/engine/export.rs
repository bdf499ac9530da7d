//! Taking a sequence's cache off its back end, and putting it into another engine.

use kvern_plan::{ExportedState, Session};

use super::{Engine, Sequence};
use crate::cache::{PAGE_LEN, State};
use crate::entry::SequenceId;
use crate::error::Error;
use crate::prompt::{Digest, Prompt};

/// Some of the model's caches by name, each with pages or slots in it.
pub(super) type Places = Vec<(String, Vec<usize>)>;

/// All that a sequence has computed: its KV pages, with those of any draft head, and its sliding-window and recurrent state.
///
/// The unused end of its last page comes along, and may hold keys and values of an earlier sequence.
#[derive(Clone)]
pub struct ExportedSequence {
    /// How many tokens it had computed.
    pub tokens: usize,
    /// Names those tokens, and the model, cache types, adapter, salt and media that they were computed with.
    pub hash: Digest,
    /// Its part of each of the model's caches, by name.
    pub arrays: Vec<(String, ExportedState)>,
}

impl Engine {
    /// Copies out what a sequence has computed. Tokens that it has not committed are dropped.
    ///
    /// ```
    /// use kvern_engine::{Engine, Options, Prompt};
    /// use kvern_models::{Model, testing::TinyModel};
    ///
    /// let folder = tempfile::tempdir()?;
    /// let model = Model::open(TinyModel::default().write_in(folder.path()))?;
    /// let engine = || Engine::new(&model, &kvern_plan::Reference, &Options::default());
    /// let (mut first, mut second, prompt) = (engine()?, engine()?, Prompt::from(vec![5, 6]));
    ///
    /// let original = first.open_for(&prompt)?;
    /// first.feed(original, &prompt.tokens)?;
    /// let copy = second.import(&prompt, &first.export(original)?)?;
    /// assert_eq!(second.feed(copy, &[7])?, first.feed(original, &[7])?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn export(&mut self, id: SequenceId) -> Result<ExportedSequence, Error> {
        let index = self.index_to_change(id);
        self.catch_up(index);
        let arrays = self.export_places(self.places(index))?;
        let Sequence { history, computed, .. } = &self.sequences[index];
        Ok(ExportedSequence { tokens: *computed, hash: history.hash_of(*computed), arrays })
    }

    /// Opens a sequence that goes on from an exported one with the same bits. `prompt` must begin with the tokens that
    /// it had computed, and this engine must have the same model, draft head, cache types and kind of back end.
    pub fn import(&mut self, prompt: &Prompt, exported: &ExportedSequence) -> Result<SequenceId, Error> {
        self.check_prompt(prompt)?;
        let id = self.open_for(prompt)?;
        self.restore(self.index(id), exported).inspect_err(|_| self.close(id))?;
        Ok(id)
    }

    fn restore(&mut self, index: usize, exported: &ExportedSequence) -> Result<(), Error> {
        let (history, len) = (&self.sequences[index].history, exported.tokens);
        if len > history.tokens().len() || history.hash_of(len) != exported.hash {
            return Err(refusal("is of another model, cache type or prompt"));
        }
        if self.pages().used + len.div_ceil(PAGE_LEN) > self.limits.pages {
            return Err(Error::CacheFull);
        }
        self.grow_table(index, len);
        self.states.allocate(&mut self.sequences[index].state, len);
        self.sequences[index].computed = len;
        for (name, places) in self.places(index) {
            let (_, array) = exported
                .arrays
                .iter()
                .find(|(own, _)| *own == name)
                .ok_or_else(|| refusal("is incomplete"))?;
            self.session_with(&name).import_state(&name, &places, array)?;
        }
        Ok(())
    }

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

    /// All that a sequence has.
    fn places(&self, index: usize) -> Places {
        let Sequence { computed, table, state, .. } = &self.sequences[index];
        [self.page_places(&table.pages), self.state_places(state, *computed)].concat()
    }

    pub(super) fn page_places(&self, pages: &[i32]) -> Places {
        let of_head = self.head.iter().flat_map(|head| head.arrays());
        in_each(self.layout.full.arrays.iter().chain(of_head), pages)
    }

    /// The windows and slots of a state after `len` tokens.
    pub(super) fn state_places(&self, state: &State, len: usize) -> Places {
        let mut places = in_each(&self.layout.states, &Vec::from_iter(state.settled_slots(len)));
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

/// An error of the kind that the back end gives for an array that does not fit.
fn refusal(cause: &str) -> Error {
    kvern_plan::Error::Call(format!("the exported sequence {cause}")).into()
}
