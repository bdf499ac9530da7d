//! The choices that an [`Op`](crate::Op) carries.

/// An enum whose variants have names for errors and traces.
macro_rules! named {
    ($(#[$doc:meta])* $kind:ident { $($variant:ident = $name:literal, $meaning:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $kind {
            $(#[doc = $meaning] $variant,)*
        }

        impl $kind {
            /// The name in errors and traces.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

/// The table of functions of one number, given to a macro.
macro_rules! unary_functions {
    ($use:ident) => {
        $use! {
            Abs abs "The magnitude."
            Sign sign "−1, 0 or 1."
            Floor floor "The greatest integer that is no larger."
            Sqrt sqrt "The square root."
            Rsqrt rsqrt "`1 / √x`."
            Exp exp "`eˣ`."
            Log log "The natural logarithm."
            Sin sin "The sine."
            Cos cos "The cosine."
            Tanh tanh "The hyperbolic tangent."
            Erf erf "The error function."
            Sigmoid sigmoid "`1 / (1 + e⁻ˣ)`."
            Softplus softplus "`ln(1 + eˣ)`."
            Relu relu "`max(x, 0)`."
            Silu silu "`x / (1 + e⁻ˣ)`."
            Gelu gelu "`x` times the probability that a standard normal variable is below it."
            GeluTanh gelu_tanh "GELU's approximation by a hyperbolic tangent."
            Detach detach "The same numbers, through which no gradient flows."
        }
    };
}
pub(crate) use unary_functions;

macro_rules! unary_enum {
    ($($variant:ident $method:ident $meaning:literal)*) => {
        /// A function of one number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Unary {
            $(#[doc = $meaning] $variant,)*
        }

        impl Unary {
            /// Every function.
            pub const ALL: &[Unary] = &[$(Self::$variant),*];

            /// The name in errors and traces.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($method),)*
                }
            }
        }
    };
}
unary_functions!(unary_enum);

/// In GELU's approximation, the argument of the tangent is `GELU_TANH[0] * x + GELU_TANH[1] * x³`.
pub const GELU_TANH: [f32; 2] = [0.797_884_6, 0.797_884_6 * 0.044_715];

named! {
    /// A function of two numbers.
    Binary {
        Add = "add", "`a + b`.";
        Sub = "sub", "`a - b`.";
        Mul = "mul", "`a * b`.";
        Div = "div", "`a / b`.";
        Pow = "pow", "`aᵇ`.";
        Max = "maximum", "The larger, or NaN if either is.";
        Min = "minimum", "The smaller, or NaN if either is.";
        Less = "less", "1 if `a < b`, and otherwise 0.";
        Equal = "equal", "1 if `a == b`, and otherwise 0.";
    }
}

named! {
    /// A fold over an axis. A NaN always reaches the result.
    Reduce {
        Sum = "sum", "The sum.";
        Mean = "mean", "The mean.";
        Max = "max", "The largest.";
        Min = "min", "The smallest.";
    }
}

named! {
    /// A fold over a window.
    Pooling {
        Max = "max_pool", "The largest element, padding aside.";
        Average = "average_pool", "The mean, with padding counted as zeros.";
    }
}

/// The function that gates a GLU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// Makes it SwiGLU.
    Silu,
    /// Makes it GeGLU.
    Gelu,
    /// Makes it GeGLU, with GELU's approximation by a hyperbolic tangent.
    GeluTanh,
    /// Makes it ReGLU.
    Relu,
    /// Makes it the original GLU.
    Sigmoid,
}

#[doc(hidden)]
impl From<Activation> for Unary {
    fn from(activation: Activation) -> Self {
        match activation {
            Activation::Silu => Self::Silu,
            Activation::Gelu => Self::Gelu,
            Activation::GeluTanh => Self::GeluTanh,
            Activation::Relu => Self::Relu,
            Activation::Sigmoid => Self::Sigmoid,
        }
    }
}

/// Which elements RoPE turns together, among the first `2n` of a head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pairing {
    /// `2i` with `2i + 1`, as in GGUF's llama.
    Adjacent,
    /// `i` with `i + n`, as in GPT-NeoX.
    Halves,
}
