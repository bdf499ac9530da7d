//! Rewrites a template's instructions so that each pays for what it will read, before it runs.
//!
//! A guarded instruction moves to the end with its guard, and jumps lead there and back. So no other moves.

use std::collections::HashSet;

use minijinja::machinery::Instruction::{self, *};
use minijinja::machinery::Instructions;
use minijinja::{Error, Value};

use super::costs::{COPY, LIST, PAY, reads_no_parts};
use super::invalid;
use super::literals::{Rewrite, rewritten};

/// A constant of at most this many bytes is read within a step.
const SHORT: usize = 64;

pub fn add<'s>(plain: &Instructions<'s>, literal: Rewrite) -> Result<Instructions<'s>, Error> {
    let all: Vec<&Instruction> = (0..).map_while(|at| plain.get(at)).collect();
    // Where `and`, `or` and `if` end, the last operand may come from elsewhere than the instruction before.
    let landing = |instruction: &&Instruction| match **instruction {
        Jump(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) => Some(to as usize),
        _ => None,
    };
    let landings: HashSet<usize> = all.iter().filter_map(landing).collect();

    let (mut guarded, mut moved) = (Instructions::new(plain.name(), plain.source()), Vec::new());
    for (at, &instruction) in all.iter().enumerate() {
        let line = plain.get_line(at as u32).unwrap_or(0) as u16;
        let previous = all[..at].last().filter(|_| !landings.contains(&at));
        let steps = match rewritten(instruction, literal) {
            Some(steps) => steps,
            None => guard(instruction, previous.is_some_and(|previous| loads_short_constant(previous)))?,
        };
        if steps.is_empty() {
            guarded.add_with_line(instruction.clone(), line);
        } else {
            guarded.add_with_line(Jump((all.len() + 1 + moved.len()) as u32), line);
            moved.extend(steps.into_iter().chain([Jump(at as u32 + 1)]).map(|step| (step, line)));
        }
    }
    guarded.add(Jump((all.len() + 1 + moved.len()) as u32));
    moved.into_iter().for_each(|(step, line)| _ = guarded.add_with_line(step, line));
    Ok(guarded)
}

fn loads_short_constant(instruction: &Instruction) -> bool {
    matches!(instruction, LoadConst(value)
        if value.is_integer() || value.is_none() || value.as_str().is_some_and(|text| text.len() <= SHORT))
}

/// What runs in place of an instruction, or nothing if it needs no guard.
fn guard<'s>(instruction: &Instruction<'s>, last_is_short: bool) -> Result<Vec<Instruction<'s>>, Error> {
    let filter = |name| ApplyFilter(name, Some(1), u8::MAX);
    let (name, operands) = match *instruction {
        SetAttr(_) => return Ok(vec![Swap, filter(COPY), Swap, instruction.clone()]),
        // The filter of this name prints its operand, but the test only looks at its kind.
        PerformTest("string", ..) => return Ok(Vec::new()),
        Eq | Ne | Lt | Lte | Gt | Gte if last_is_short => return Ok(Vec::new()),
        Eq | Ne | Lt | Lte | Gt | Gte | CompareAndPreserve(_) | Add | StringConcat => ("", 2),
        Mul => ("*", 2),
        In => ("in", 2),
        Rem => ("format", 2),
        Emit => ("", 1),
        GetItem => ("[]", 2),
        Slice => ("[]", 4),
        PushLoop(_) => ("[]", 1),
        BuildList(Some(items)) | BuildTuple(Some(items)) => ("", items),
        BuildMap(pairs) | BuildKwargs(pairs) => ("", 2 * pairs),
        ApplyFilter(name, count, _) | PerformTest(name, count, _) | CallMethod(name, count) => {
            let count = count.ok_or_else(|| invalid(format!("{name} cannot take *arguments")))?;
            if reads_no_parts(name) && count == 1 + u16::from(last_is_short) {
                return Ok(Vec::new());
            }
            (name, count.into())
        }
        _ => return Ok(Vec::new()),
    };
    let name = LoadConst(Value::from(name));
    let mut steps = vec![name, BuildList(Some(operands + 1)), filter(PAY), UnpackList(operands)];
    steps.push(instruction.clone());
    // These give views, and a view of a view takes one more call for each item.
    if matches!(instruction, Slice | Mul | Add) {
        steps.push(filter(LIST));
    }
    Ok(steps)
}
