//! Ops that work on each element alone. Operands are broadcast to one shape.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::functions::unary_functions;
use crate::tensor::ToTensor;
use crate::{Binary, Op, Operand, Tensor, Unary};

macro_rules! unary_methods {
    ($($variant:ident $method:ident $meaning:literal)*) => {
        impl Tensor<'_> {
            $(
                #[doc = $meaning]
                #[track_caller]
                pub fn $method(self) -> Self {
                    self.unary(Unary::$variant)
                }
            )*
        }
    };
}
unary_functions!(unary_methods);

impl<'g> Tensor<'g> {
    /// A function of each element.
    #[doc(hidden)]
    #[track_caller]
    pub fn unary(self, function: Unary) -> Self {
        self.map(Op::Unary(function))
    }

    /// A function of each pair of elements.
    #[doc(hidden)]
    #[track_caller]
    pub fn binary(self, function: Binary, other: impl Operand<'g>) -> Self {
        self.zip(Op::Binary(function), [other.tensor(self.builder)])
    }

    /// Each element to the power `exponent`.
    #[track_caller]
    pub fn pow(self, exponent: impl Operand<'g>) -> Self {
        self.binary(Binary::Pow, exponent)
    }

    /// The larger of each pair.
    #[track_caller]
    pub fn maximum(self, other: impl Operand<'g>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// The smaller of each pair.
    #[track_caller]
    pub fn minimum(self, other: impl Operand<'g>) -> Self {
        self.binary(Binary::Min, other)
    }

    /// 1 where this tensor is less than the other, and 0 elsewhere.
    #[track_caller]
    pub fn less(self, other: impl Operand<'g>) -> Self {
        self.binary(Binary::Less, other)
    }

    /// 1 where this tensor is greater than the other, and 0 elsewhere.
    #[track_caller]
    pub fn greater(self, other: impl Operand<'g>) -> Self {
        other.tensor(self.builder).less(self)
    }

    /// 1 where this tensor equals the other, and 0 elsewhere.
    #[track_caller]
    pub fn equal(self, other: impl Operand<'g>) -> Self {
        self.binary(Binary::Equal, other)
    }

    /// `then` where this tensor is not zero, and `otherwise` where it is.
    #[track_caller]
    pub fn select(self, then: impl Operand<'g>, otherwise: impl Operand<'g>) -> Self {
        then.tensor(self.builder).zip(Op::Select, [self, otherwise.tensor(self.builder)])
    }

    /// Each element held between two bounds.
    #[track_caller]
    pub fn clamp(self, least: f32, most: f32) -> Self {
        let raised = self.less(least).select(least, self);
        raised.greater(most).select(most, raised)
    }

    /// An op whose result has the shape of its one operand.
    #[track_caller]
    pub(crate) fn map(self, op: Op) -> Self {
        self.builder.attempt(op.name(), || self.builder.compute(op, &[self.float()], self.shape()))
    }

    /// An op on operands that are broadcast to one shape.
    #[track_caller]
    pub(crate) fn zip<const N: usize>(self, op: Op, others: [Self; N]) -> Self {
        self.builder.attempt(op.name(), || {
            let shape = others.iter().map(|other| other.shape()).try_fold(self.shape(), |a, b| {
                a.broadcast(&b).ok_or_else(|| format!("{a} and {b} do not broadcast"))
            })?;
            let operands = [self].into_iter().chain(others).map(|x| x.float().broadcast(shape.clone()));
            self.builder.compute(op, &operands.collect::<Vec<_>>(), shape)
        })
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, |$x:ident, $number:ident| $with_number:expr, $after_number:expr) => {
        impl<'g> $name for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: Self) -> Self {
                self.binary(Binary::$name, other)
            }
        }

        impl<'g> $name<f32> for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, $number: f32) -> Self {
                let $x = self;
                $with_number
            }
        }

        impl<'g> $name<Tensor<'g>> for f32 {
            type Output = Tensor<'g>;

            #[track_caller]
            fn $method(self, $x: Tensor<'g>) -> Tensor<'g> {
                let $number = self;
                $after_number
            }
        }
    };
}
operator!(Add, add, |x, n| x.binary(Binary::Add, n), x.binary(Binary::Add, n));
operator!(Sub, sub, |x, n| x.binary(Binary::Sub, n), n.tensor(x.builder).binary(Binary::Sub, x));
operator!(Mul, mul, |x, n| x.map(Op::Scale(n)), x.map(Op::Scale(n)));
operator!(Div, div, |x, n| x.binary(Binary::Div, n), n.tensor(x.builder).binary(Binary::Div, x));

impl Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.map(Op::Scale(-1.0))
    }
}
