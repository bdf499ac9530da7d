// The functions that can gate a matmul.

float sigmoid_of(float x) { return 1 / (1 + expf(-x)); }
float relu_of(float x) { return larger(x, 0); }
// The quick division is within two units of the last place, and gives zero for a huge divisor.
float silu_of(float x) { return __fdividef(x, 1 + expf(-x)); }
float gelu_of(float x) { return 0.5f * x * erfcf(-0.70710678f * x); }
float gelu_tanh_of(float x) { return x * sigmoid_of(2 * x * (GELU_LINEAR + GELU_CUBIC * x * x)); }
