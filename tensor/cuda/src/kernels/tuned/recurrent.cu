// The ops that carry state from token to token, with that state in registers.
//
// A sequence starts at a token that loads a slot. None loads what another saves, so blocks along y share them out.

struct Slots {
    int source, target;
};

// Calls `run` with the first and the end of each sequence that falls to this block.
template <class Run>
__forceinline__ void for_sequences(const Slots* slots, int tokens, Run run) {
    for (int first = 0, number = 0; first < tokens; number++) {
        int end = first + 1;
        for (;; end += LANES) {
            unsigned ends = __ballot_sync(ALL_LANES, end + lane() >= tokens || slots[end + lane()].source != NO_SLOT);
            if (ends == 0) continue;
            end += __ffs(ends) - 1;
            break;
        }
        if (number % gridDim.y == blockIdx.y) run(first, end);
        first = end;
    }
}

#ifdef TAPS

// A thread takes a channel. The history is [slot, earlier row, channel].
TUNED_KERNEL(4, 1) causal_conv_by_sequence(
    float* result, float* history, const Slots* slots, const float* x, const float* weight, int tokens
) {
    constexpr int AT_ONCE = 16;
    allow_next_kernel();
    wait_for_earlier_kernels();
    const int channel = blockIdx.x * blockDim.x + threadIdx.x;
    auto saved = [&](int slot, int at) -> float& {
        return history[(Long(slot) * (TAPS - 1) + at) * CHANNELS + channel];
    };
    for_sequences(slots, tokens, [&](int first, int end) {
        if (channel >= CHANNELS) return;
        float taps[TAPS], window[TAPS];
#pragma unroll
        for (int at = 0; at < TAPS; at++) {
            taps[at] = weight[channel * TAPS + at];
            window[at] = at == 0 || slots[first].source == EMPTY_SLOT ? 0 : saved(slots[first].source, at - 1);
        }
        for (; first < end; first += AT_ONCE) {
            float inputs[AT_ONCE];
            int targets[AT_ONCE];
#pragma unroll
            for (int next = 0; next < AT_ONCE; next++) {
                inputs[next] = x[Long(min(first + next, end - 1)) * CHANNELS + channel];
                targets[next] = slots[min(first + next, end - 1)].target;
            }
#pragma unroll
            for (int next = 0; next < AT_ONCE; next++) {
                if (first + next >= end) break;
                float total = 0;
#pragma unroll
                for (int at = 0; at < TAPS; at++) {
                    window[at] = at + 1 < TAPS ? window[at + 1] : inputs[next];
                    total += taps[at] * window[at];
                }
                result[Long(first + next) * CHANNELS + channel] = total;
#pragma unroll
                for (int at = 1; at < TAPS && targets[next] != NO_SLOT; at++) saved(targets[next], at - 1) = window[at];
            }
        }
    });
}

#else

// What a lane needs of a token. Of each 32 elements of a key or a query, it has four neighbours.
struct Step {
    static constexpr int FOURS = KEY_DIM / 32;

    float4 query[FOURS], key[FOURS];
    float value, log_decay, strength;
    int target;
};

float dot(float4 a, float4 b) { return (a.x * b.x + a.y * b.y) + (a.z * b.z + a.w * b.w); }

// Among the eight lanes that share a column.
float across_column(float own) {
    for (int distance = 4; distance < LANES; distance *= 2) own += __shfl_xor_sync(ALL_LANES, own, distance);
    return own;
}

// A warp takes four columns of a head's memory, which is [slot, head, key element, value element]. Unless it
// CORRECTS a value by what its key recalls, this is the selective scan.
TUNED_KERNEL(4, 1) delta_rule_by_sequence(
    float* result, float* memory, const Slots* slots, const float4* queries, const float4* keys, const float* values,
    const float* log_decays, const float* strengths, int tokens
) {
    allow_next_kernel();
    wait_for_earlier_kernels();
    const int first_column = 4 * (blockIdx.x * 4 + warp()), head = first_column / VALUE_DIM;
    const int column = first_column % VALUE_DIM + place(), key_head = head / (HEADS / KEY_HEADS);
    auto saved = [&](int slot, int at, int next) -> float& {
        return memory[((Long(slot) * HEADS + head) * KEY_DIM + 32 * at + 4 * quad() + next) * VALUE_DIM + column];
    };
    auto load = [&](int token) {
        Step step;
        Long row = Long(token) * HEADS + head, key_row = Long(token) * KEY_HEADS + key_head;
#pragma unroll
        for (int at = 0; at < Step::FOURS; at++) {
            step.query[at] = queries[key_row * (KEY_DIM / 4) + 8 * at + quad()];
            step.key[at] = keys[key_row * (KEY_DIM / 4) + 8 * at + quad()];
        }
        step.value = values[row * VALUE_DIM + column], step.target = slots[token].target;
        step.log_decay = log_decays[row], step.strength = strengths[row];
        return step;
    };
    for_sequences(slots, tokens, [&](int first, int end) {
        float4 state[Step::FOURS] = {};
        int source = slots[first].source;
#pragma unroll
        for (int at = 0; at < Step::FOURS && source != EMPTY_SLOT; at++) {
            state[at] = {saved(source, at, 0), saved(source, at, 1), saved(source, at, 2), saved(source, at, 3)};
        }
        Step next = load(first);
#pragma unroll 2
        for (int token = first; token < end; token++) {
            const Step step = next;
            next = load(min(token + 1, end - 1));
            float decay = expf(step.log_decay), recalled = 0, answer = 0;
#pragma unroll
            for (int at = 0; at < Step::FOURS && CORRECTS; at++) recalled += dot(step.key[at], state[at]);
            float surprise = step.strength * (CORRECTS ? step.value - decay * across_column(recalled) : step.value);
#pragma unroll
            for (int at = 0; at < Step::FOURS; at++) {
                float4 key = step.key[at], &own = state[at];
                own = {own.x * decay + key.x * surprise, own.y * decay + key.y * surprise,
                       own.z * decay + key.z * surprise, own.w * decay + key.w * surprise};
                answer += dot(step.query[at], own);
            }
            answer = across_column(answer);
            if (quad() == 0) result[(Long(token) * HEADS + head) * VALUE_DIM + column] = answer;
#pragma unroll
            for (int at = 0; at < Step::FOURS && step.target != NO_SLOT; at++) {
                saved(step.target, at, 0) = state[at].x, saved(step.target, at, 1) = state[at].y;
                saved(step.target, at, 2) = state[at].z, saved(step.target, at, 3) = state[at].w;
            }
        }
    });
}

#endif
