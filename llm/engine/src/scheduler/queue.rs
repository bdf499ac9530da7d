//! The jobs that wait for a sequence.

use std::collections::VecDeque;

use super::job::JobId;
use super::task::Task;

/// Tasks in order. Neighbours of one request form a group, so that a search by request passes thousands at once.
#[derive(Default)]
pub(super) struct Queue {
    /// None is empty.
    groups: VecDeque<VecDeque<Task>>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.groups.iter().map(VecDeque::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn push_back(&mut self, task: Task) {
        match self.groups.back_mut() {
            Some(group) if group[0].id.request == task.id.request => group.push_back(task),
            _ => self.groups.push_back([task].into()),
        }
    }

    /// Puts a task ahead of the group at `place`.
    pub fn insert(&mut self, place: usize, task: Task) {
        match self.groups.get_mut(place) {
            Some(group) if group[0].id.request == task.id.request => group.push_front(task),
            _ => self.groups.insert(place, [task].into()),
        }
    }

    /// The request of the group at each place.
    pub fn requests(&self) -> impl Iterator<Item = u64> {
        self.groups.iter().map(|group| group[0].id.request)
    }

    /// The first task of the group at `place`.
    pub fn first(&self, place: usize) -> &Task {
        &self.groups[place][0]
    }

    /// Removes that task.
    pub fn take(&mut self, place: usize) -> Task {
        let task = self.groups[place].pop_front().expect("no group is empty");
        if self.groups[place].is_empty() {
            self.groups.remove(place);
        }
        task
    }

    pub fn get_mut(&mut self, id: JobId) -> Option<&mut Task> {
        let groups = self.groups.iter_mut().filter(|group| group[0].id.request == id.request);
        groups.flatten().find(|task| task.id == id)
    }

    /// Removes one job of a request, or with `None` all of them.
    pub fn remove(&mut self, request: u64, index: Option<usize>) {
        self.groups.retain_mut(|group| {
            if group[0].id.request == request {
                group.retain(|task| index.is_some_and(|index| task.id.index != index));
            }
            !group.is_empty()
        });
    }
}
