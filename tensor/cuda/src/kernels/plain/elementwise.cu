// The functions of one or two numbers. Each kernel has the name of its op.

#define UNARY(name, expression) \
    KERNEL unary_##name(View result, View operand) { \
        FOR_ELEMENT(result, index); \
        float x = operand[index]; \
        result[index] = expression; \
    }

#define ACTIVATION(name) \
    UNARY(name, name##_of(x)) \
    KERNEL glu_##name(View result, View gate, View up) { \
        FOR_ELEMENT(result, index); \
        result[index] = name##_of(gate[index]) * up[index]; \
    }

#define BINARY(name, expression) \
    KERNEL binary_##name(View result, View left, View right) { \
        FOR_ELEMENT(result, index); \
        float a = left[index], b = right[index]; \
        result[index] = expression; \
    }

UNARY(abs, fabsf(x))
UNARY(sign, x > 0 ? 1 : x < 0 ? -1 : fabsf(x))
UNARY(floor, floorf(x))
UNARY(sqrt, sqrtf(x))
UNARY(rsqrt, 1 / sqrtf(x))
UNARY(exp, expf(x))
UNARY(log, logf(x))
UNARY(sin, sinf(x))
UNARY(cos, cosf(x))
UNARY(tanh, tanhf(x))
UNARY(erf, erff(x))
UNARY(softplus, larger(x, 0) + log1pf(expf(-fabsf(x))))
UNARY(detach, x)

ACTIVATION(sigmoid)
ACTIVATION(relu)
ACTIVATION(silu)
ACTIVATION(gelu)
ACTIVATION(gelu_tanh)

BINARY(add, a + b)
BINARY(sub, a - b)
BINARY(mul, a * b)
BINARY(div, a / b)
BINARY(pow, powf(a, b))
BINARY(maximum, larger(a, b))
BINARY(minimum, smaller(a, b))
BINARY(less, a < b)
BINARY(equal, a == b)

KERNEL scale(View result, View x, float factor) {
    FOR_ELEMENT(result, index);
    result[index] = x[index] * factor;
}

KERNEL choose(View result, View a, View condition, View b) {
    FOR_ELEMENT(result, index);
    result[index] = condition[index] != 0 ? a[index] : b[index];
}
