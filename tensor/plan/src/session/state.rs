//! The checked way to export, import and share a session's state.

use std::sync::Arc;

use kvern_graph::{Shape, StateKind, ValueId};

use super::Session;
use crate::{DeviceState, Error, ExportedState, PageLayout, unit_bytes};

/// One page or slot of some state.
struct Unit {
    state: ValueId,
    layout: String,
    bytes: usize,
}

impl Session {
    /// Waits for any run, and copies out these pages, or these slots of a variable's first axis.
    ///
    /// ```
    /// use std::collections::HashMap;
    ///
    /// use kvern_graph::Builder;
    /// use kvern_plan::{Reference, Session};
    ///
    /// let g = Builder::new();
    /// let runs = g.variable("runs", [2, 1]);
    /// runs.assign(runs + 1.0);
    /// let (graph, weights) = (g.finish()?, HashMap::new());
    ///
    /// let mut first = Session::new(&Reference, graph.clone(), &weights)?;
    /// first.submit(&[], &[])?;
    /// let mut second = Session::new(&Reference, graph, &weights)?;
    /// second.import_state("runs", &[1], &first.export_state("runs", &[0])?)?;
    /// assert_eq!(second.state("runs")?, [0.0, 1.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn export_state(&mut self, name: &str, indices: &[usize]) -> Result<ExportedState, Error> {
        let unit = self.unit(name, indices)?;
        let mut bytes = vec![0; indices.len() * unit.bytes];
        self.with_state(unit.state, |state| state.export(unit.state, indices, &mut bytes))?;
        Ok(ExportedState { layout: unit.layout, bytes })
    }

    /// Replaces these pages or slots with those that a session exported. A refused call changes nothing.
    pub fn import_state(&mut self, name: &str, indices: &[usize], from: &ExportedState) -> Result<(), Error> {
        let unit = self.unit(name, indices)?;
        if from.layout != unit.layout {
            return Err(Error::Call(format!("{name} is {}, not {}", unit.layout, from.layout)));
        }
        let (wanted, given) = (indices.len() * unit.bytes, from.bytes.len());
        if given != wanted {
            return Err(Error::Call(format!("{} of {name} take {wanted} bytes, not {given}", indices.len())));
        }
        self.with_state(unit.state, |state| state.import(unit.state, indices, &from.bytes))
    }

    /// Drops this session's pages called `name` for those of `owner`, on the same device, so that each sees what the
    /// other writes. The pages last as long as either session, and the runs of the two take turns.
    ///
    /// The CPU orders a page by whether attention reads it as keys or as values, so both graphs must agree on that.
    pub fn bind_pages(&mut self, name: &str, owner: &mut Session, owner_name: &str) -> Result<(), Error> {
        let (own, other) = (self.unit(name, &[])?, owner.unit(owner_name, &[])?);
        let (declared, offered) = (&self.graph[own.state], &owner.graph[other.state]);
        let refuse =
            |cause: &str| Err(Error::Call(format!("{name} cannot be bound to {owner_name}: {cause}")));
        if [declared, offered].iter().any(|state| state.state_kind() != Some(StateKind::Pages)) {
            return refuse("only pages can be shared");
        }
        if declared.shape != offered.shape {
            return refuse(&format!("it is {}, not {}", declared.shape, offered.shape));
        }
        if own.layout != other.layout {
            return refuse(&format!("it is {}, not {}", own.layout, other.layout));
        }
        // With two states on one set of pages, a kernel could read what it is writing.
        let shared = owner.with_state(other.state, |state| state.share_pages(other.state))?;
        if self.bound.iter().any(|(id, pages)| *id != own.state && Arc::ptr_eq(pages, &shared)) {
            return refuse("another of its states is bound to those");
        }
        let turn = match (&self.turn, &owner.turn) {
            (Some(own), Some(other)) if !Arc::ptr_eq(own, other) => {
                return refuse("each shares pages with another session");
            }
            (own, other) => own.clone().or(other.clone()).unwrap_or_default(),
        };
        if !self.with_state(own.state, |state| state.bind_pages(own.state, shared.clone()))? {
            return refuse("they are on different devices");
        }
        (self.turn, owner.turn) = (Some(turn.clone()), Some(turn));
        self.bound.insert(own.state, shared.clone());
        owner.bound.insert(other.state, shared);
        Ok(())
    }

    /// Finds some state, and checks that it has these pages or slots.
    fn unit(&mut self, name: &str, indices: &[usize]) -> Result<Unit, Error> {
        let found = self.graph.states().find(|&(id, _)| self.graph[id].name == name);
        let (state, kind) = found.ok_or_else(|| Error::Call(format!("the graph has no state {name}")))?;
        let value = &self.graph[state];
        let len = value.shape[0].max();
        if let Some(index) = indices.iter().find(|&&index| index >= len) {
            return Err(Error::Call(format!("{name} has the pages or slots 0..{len}, and not {index}")));
        }
        let elements = format!("{} {}", value.dtype, Shape::from(&value.shape[1..]));
        if kind != StateKind::Pages {
            return Ok(Unit { state, layout: elements, bytes: unit_bytes(value) });
        }
        let PageLayout { order, bytes } = self.with_state(state, |device| Ok(device.page_layout(state)))?;
        Ok(Unit {
            state,
            layout: format!("{elements} as {order} in kvern {}", env!("CARGO_PKG_VERSION")),
            bytes,
        })
    }

    fn with_state<T>(
        &mut self,
        state: ValueId,
        work: impl FnOnce(&mut dyn DeviceState) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _turn = super::wait_for(&self.turn);
        let refused = || Error::Device(format!("the device cannot move {}", self.graph[state].name));
        work(self.program.state(state).ok_or_else(refused)?)
    }
}
