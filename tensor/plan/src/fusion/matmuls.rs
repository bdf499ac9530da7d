//! The patterns around matmuls by stored weights.

use kvern_graph::{Binary, Node, Op, View};

use super::{Match, Matcher, Pattern};

impl Matcher<'_> {
    /// A group for every such matmul.
    pub(super) fn matmuls(&mut self) -> Vec<Match> {
        let nodes = 0..self.graph.nodes().len();
        let mut groups = Vec::from_iter(nodes.clone().filter_map(|node| self.gated(node)));

        // A back end may limit the size of a group, and names say the same whatever the order of building.
        let mut rest = Vec::from_iter(nodes.filter(|&node| self.is_free_matmul(node)));
        rest.sort_by_key(|&node| &self.graph[self.graph.nodes()[node].inputs[1].value].name);
        while let Some((&first, others)) = rest.split_first() {
            groups.push(self.sharing_input(first, others));
            rest.retain(|&node| !self.is_taken[node]);
        }

        for group in &mut groups {
            if let Some(normed) = self.with_norm(group) {
                *group = normed;
            }
        }
        // Of two matmuls that are summed, the second operand takes the sum.
        for operand in [1, 0] {
            for group in &mut groups {
                if let Some(summed) = self.with_sum(group, operand) {
                    *group = summed;
                }
            }
        }
        groups
    }

    fn is_free_matmul(&self, node: usize) -> bool {
        self.node(node).op.is_weight_matmul() && !self.is_taken[node]
    }

    /// Results of another layer would have to be kept until then.
    fn are_alike(&self, a: usize, b: usize) -> bool {
        let (a, b) = (self.node(a), self.node(b));
        (a.op, &a.inputs[0], a.inputs.get(2), a.scope.layer)
            == (b.op, &b.inputs[0], b.inputs.get(2), b.scope.layer)
    }

    fn gated(&mut self, glu: usize) -> Option<Match> {
        let Node { op: Op::Glu(_), inputs, .. } = self.node(glu) else { return None };
        let source =
            |view: &View| self.private_source(view.value, &[glu]).filter(|&node| self.is_free_matmul(node));
        let (gate, up) = (source(&inputs[0])?, source(&inputs[1])?);
        if gate != up {
            let fits = self.are_alike(gate, up) && inputs.iter().all(|view| self.graph.is_whole(view));
            return fits.then(|| self.take(Pattern::Glu, vec![gate, up, glu]))?;
        }
        let whole = View::whole(inputs[0].value, self.graph[inputs[0].value].shape.clone());
        let half = whole.shape.columns().max() / 2;
        let shape = whole.shape.with(whole.shape.len() - 1, half);
        let halves = [0, half].map(|offset| View { shape: shape.clone(), offset, ..whole.clone() });
        let fits = inputs[..] == halves && whole.shape.columns().max() == 2 * half;
        fits.then(|| self.take(Pattern::Glu, vec![gate, glu]))?
    }

    /// One matmul, with those of the `others` that can join it.
    fn sharing_input(&mut self, first: usize, others: &[usize]) -> Match {
        self.is_taken[first] = true;
        let mut group = Match::lone(first);
        for &other in others {
            if self.are_alike(first, other) {
                let mut nodes = [&group.nodes[..], &[other]].concat();
                nodes.sort_unstable();
                group = self.take(Pattern::SharedInput, nodes).unwrap_or(group);
            }
        }
        group
    }

    fn with_norm(&mut self, group: &Match) -> Option<Match> {
        let x = &self.node(group.nodes[0]).inputs[0];
        let norm = self.private_source(x.value, &group.nodes)?;
        let fits = matches!(self.node(norm).op, Op::RmsNorm { .. }) && self.graph.is_whole(x);
        fits.then(|| self.take(Pattern::NormBefore, [&[norm], &group.nodes[..]].concat()))?
    }

    /// Adds the sum that has the group's one matmul as this operand.
    fn with_sum(&mut self, group: &Match, operand: usize) -> Option<Match> {
        let (&[matmul] | &[_, matmul]) = &group.nodes[..] else { return None };
        let is_alone = matches!(group.pattern, None | Some(Pattern::NormBefore));
        let result = self.node(matmul).output();
        let &[sum] = &self.flow.readers[result.0][..] else { return None };
        let Node { op: Op::Binary(Binary::Add), inputs, .. } = self.node(sum) else { return None };
        let fits = is_alone
            && !self.is_taken[sum]
            && inputs[operand].value == result
            && self.graph.is_whole(&inputs[operand])
            && group.nodes.iter().all(|&node| self.can_wait(node))
            && !self.graph.is_output(result);
        fits.then(|| self.take(Pattern::AddAfter, [&group.nodes[..], &[sum]].concat()))?
    }
}
