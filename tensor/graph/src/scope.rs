//! Which part of a network a node or a weight belongs to. It changes no result, only where and how that is computed.

use crate::Builder;

/// Where in a network something was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// `None` before, after and between the layers.
    pub layer: Option<usize>,
    /// What it is for.
    pub role: Role,
}

/// What a part of a network is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// None was given.
    #[default]
    Other,
    /// Turning inputs into vectors.
    Embedding,
    /// Attention, with its projections.
    Attention,
    /// A mixer with recurrent state, with its projections.
    Recurrent,
    /// A dense feed-forward block, or the router and shared expert of a mixture.
    Mlp,
    /// The routed experts of a mixture, of which a row reads few.
    Experts,
    /// Turning the last layer's vectors into results.
    Head,
}

#[doc(hidden)]
impl Builder {
    /// Gives this layer to the nodes and weights that `build` adds. A weight keeps the scope of its first declaration.
    ///
    /// ```
    /// use kvern_graph::{Builder, Role, Scope};
    /// use kvern_quant::DType;
    ///
    /// let g = Builder::new();
    /// let x = g.input("x", DType::F32, [4]);
    /// g.output("y", g.in_layer(3, || g.in_role(Role::Mlp, || x.tanh())));
    /// assert_eq!(g.finish()?.nodes()[0].scope, Scope { layer: Some(3), role: Role::Mlp });
    /// # Ok::<(), kvern_graph::BuildError>(())
    /// ```
    pub fn in_layer<T>(&self, layer: usize, build: impl FnOnce() -> T) -> T {
        self.in_scope(Scope { layer: Some(layer), ..self.scope.get() }, build)
    }

    /// Gives this role to the nodes and weights that `build` adds.
    pub fn in_role<T>(&self, role: Role, build: impl FnOnce() -> T) -> T {
        self.in_scope(Scope { role, ..self.scope.get() }, build)
    }

    pub(crate) fn in_scope<T>(&self, scope: Scope, build: impl FnOnce() -> T) -> T {
        let outer = self.scope.replace(scope);
        let built = build();
        self.scope.set(outer);
        built
    }
}
