//! The copies that devices have made of a source's tensors.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// Finds the copies that programs hold, so that later programs can bind them too. It keeps none alive.
///
/// ```
/// let copies = kvern_files::DeviceCopies::default();
/// let first = copies.insert("packed head".into(), vec![1_u8; 64], 64);
/// let second = copies.get::<Vec<u8>>("packed head");
/// drop(first);
/// assert_eq!(copies.bytes(), 64);
/// drop(second);
/// assert_eq!(copies.bytes(), 0);
/// ```
#[derive(Debug, Default)]
pub struct DeviceCopies(Mutex<Entries>);

type Entries = HashMap<(TypeId, String), Entry>;

#[derive(Debug)]
struct Entry {
    copy: Weak<dyn Any + Send + Sync>,
    bytes: usize,
}

impl DeviceCopies {
    /// The copy of this type with this key, if anything still holds it.
    pub fn get<T: Any + Send + Sync>(&self, key: &str) -> Option<Arc<T>> {
        let copy = self.entries().get(&(TypeId::of::<T>(), key.to_owned()))?.copy.upgrade()?;
        copy.downcast().ok()
    }

    /// Offers a finished copy, which takes `bytes` of its device's memory, to later programs.
    pub fn insert<T: Any + Send + Sync>(&self, key: String, copy: T, bytes: usize) -> Arc<T> {
        let copy = Arc::new(copy);
        let entry = Entry { copy: Arc::<T>::downgrade(&copy), bytes };
        self.entries().insert((TypeId::of::<T>(), key), entry);
        copy
    }

    /// The size of the copies that are held now.
    pub fn bytes(&self) -> usize {
        self.entries().values().filter(|entry| entry.copy.strong_count() > 0).map(|entry| entry.bytes).sum()
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
