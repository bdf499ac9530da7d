//! The description of one launch of a kernel: its code, what that refers to, and its grid.

use std::fmt::Display;
use std::ops::RangeInclusive;

use kvern_graph::{ValueId, View};

use crate::len::Len;
use crate::names::Names;

/// Memory that a kernel can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// A value's elements, in row-major order unless they are pages.
    Value(ValueId),
    /// A weight in planes. The kernel is launched once for each piece.
    Planes(ValueId),
    /// The step's working memory, from this byte on.
    Scratch(usize),
    /// The words in which a stray index is reported, and a loop that was cut short.
    Fault,
    /// The shortlists of an output's rows.
    Lists(ValueId),
}

/// A resource as a WGSL array.
#[derive(Clone, Debug)]
pub struct Binding {
    pub name: String,
    pub resource: Resource,
    pub element: String,
    pub is_written: bool,
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// The threads in a workgroup, a power of two.
    pub threads: usize,
    pub code: String,
    pub bindings: Vec<Binding>,
    /// Each is a function from a row-major index to an element.
    pub operands: Vec<(String, View)>,
    /// For each, `put_result` with this suffix takes a row-major index and an element, whose type is `Result` with it.
    pub results: Vec<(String, ValueId)>,
    /// The workgroups along each axis.
    pub grid: [Len; 3],
    /// It runs only when this length is in this range.
    pub condition: Option<(Len, RangeInclusive<usize>)>,
    /// What rounding its operands may cost a result, as a share of the largest.
    pub rounding: f32,
}

impl Launch {
    pub fn new(threads: usize, code: &str) -> Self {
        Self {
            threads,
            code: code.into(),
            bindings: Vec::new(),
            operands: Vec::new(),
            results: Vec::new(),
            grid: [1, 1, 1].map(Len::from),
            condition: None,
            rounding: 0.0,
        }
    }

    /// Takes in another's code and what that refers to, with a suffix on every name that it declares.
    pub fn including(mut self, part: Self, suffix: &str) -> Self {
        let mut names = Names::declared_in(&part.code);
        names.functions.extend(part.operands.iter().map(|(name, _)| name.as_str()).chain(["put_result"]));
        names.others.extend(part.bindings.iter().map(|binding| binding.name.as_str()).chain(["Result"]));
        self = self.code(&names.suffixed(&part.code, suffix));
        self.bindings.extend(part.bindings.iter().map(|old| Binding {
            name: format!("{}{suffix}", old.name),
            element: names.suffixed(&old.element, suffix),
            ..*old
        }));
        self.operands.extend(part.operands.into_iter().map(|(name, view)| (name + suffix, view)));
        self.results.extend(part.results.into_iter().map(|(name, value)| (name + suffix, value)));
        self
    }

    pub fn code(mut self, code: &str) -> Self {
        self.code += code;
        self.code.push('\n');
        self
    }

    /// Declares constants of any type, by their text.
    pub fn constant(self, name: &str, value: impl Display) -> Self {
        self.code(&format!("const {name} = {value};"))
    }

    pub fn sizes<const N: usize>(self, sizes: [(&str, usize); N]) -> Self {
        sizes.into_iter().fold(self, |launch, (name, size)| launch.constant(name, format!("{size}u")))
    }

    /// Declares a function that gives a length.
    pub fn len(self, name: &str, len: impl Into<Len>) -> Self {
        self.code(&format!("fn {name}() -> u32 {{ return {}; }}", len.into().wgsl()))
    }

    /// Declares a function that gives a number, which need not be finite.
    pub fn number(self, name: &str, number: f32) -> Self {
        self.code(&format!("fn {name}() -> f32 {{ return from_bits({:#x}u); }}", number.to_bits()))
    }

    pub fn reads<'a>(mut self, names: &[&'static str], views: impl IntoIterator<Item = &'a View>) -> Self {
        self.operands.extend(names.iter().map(|&name| name.into()).zip(views.into_iter().cloned()));
        self
    }

    pub fn writes(self, result: ValueId) -> Self {
        Self { results: vec![(String::new(), result)], ..self }
    }

    pub fn rounds(self, rounding: f32) -> Self {
        Self { rounding, ..self }
    }

    pub fn reads_array(mut self, name: &str, resource: Resource, element: &str) -> Self {
        self.bindings.push(Binding {
            name: name.into(),
            resource,
            element: element.into(),
            is_written: false,
        });
        self
    }

    pub fn writes_array(mut self, name: &str, resource: Resource, element: &str) -> Self {
        self.bindings.push(Binding {
            name: name.into(),
            resource,
            element: element.into(),
            is_written: true,
        });
        self
    }

    pub fn grid<const N: usize>(mut self, axes: [Len; N]) -> Self {
        self.grid[..N].clone_from_slice(&axes);
        self
    }

    /// Gives it a thread for each of `len()` items, and perhaps a few more.
    pub fn spread_over(self, len: impl Into<Len>) -> Self {
        let (len, threads) = (len.into(), self.threads);
        self.len("len", len.clone()).grid([len.per(threads)])
    }

    pub fn when(self, len: impl Into<Len>, range: RangeInclusive<usize>) -> Self {
        Self { condition: Some((len.into(), range)), ..self }
    }

    /// Whether it runs for any counts up to these.
    pub fn can_happen(&self, maxima: &[usize]) -> bool {
        self.condition.as_ref().is_none_or(|(len, range)| {
            len.at(maxima) >= *range.start() && len.at(&vec![0; maxima.len()]) <= *range.end()
        })
    }

    /// The workgroups in a run with these counts.
    pub fn workgroups(&self, counts: &[usize]) -> usize {
        let is_due = self.condition.as_ref().is_none_or(|(len, range)| range.contains(&len.at(counts)));
        if is_due { self.grid.iter().map(|len| len.at(counts)).product() } else { 0 }
    }
}
