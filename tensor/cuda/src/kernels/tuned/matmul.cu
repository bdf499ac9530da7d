// What the matmuls for few and many tokens share. A launch multiplies one input by up to three weights, of the types
// in WEIGHTS.
//
// IS_NORMED    The input goes through an RMS norm first.
// IS_ALIGNED   The input's rows and gains are whole, aligned groups of four.
// IS_GATED     There is one result: GATE of one weight's matmul, times another's.
// IS_ADDED     There is one result, to which `addend` is added. The input is then not normed.
// HAS_EXPERTS  Each row of the result has an expert, and each token has `picks` rows.
// PANELS       How many panels of weights a warp multiplies at once.

// These two are laid out as in `matmul.rs`.
struct Output {
    const Byte* panels;
    const Byte* up_panels;
    float* result;
    int rows, first_block;
};

struct Matmul {
    Output outputs[3];
    const float* x;
    const float* gains;
    const float* addend;
    const int* experts;
    Long token_stride, pick_stride, addend_stride, expert_token_stride, expert_pick_stride, expert_bytes;
    Guard guard;
    int tokens, picks, columns;
    float epsilon;

    int tiles() const { return parts_of(columns, TILE_COLUMNS); }

    int expert_of(int row) const {
        return guard.pick(experts[row / picks * expert_token_stride + row % picks * expert_pick_stride]);
    }

    // Beyond the end of the row, these are zeros.
    float4 four(const float* row, int column) const {
        if (IS_ALIGNED) return column < columns ? *reinterpret_cast<const float4*>(row + column) : float4{};
        auto one = [&](int at) { return column + at < columns ? row[column + at] : 0; };
        return {one(0), one(1), one(2), one(3)};
    }

    // Only the gains of a norm come before the matmul.
    float4 gained(float4 x, int column) const {
        if (!IS_NORMED) return x;
        float4 own = four(gains, column);
        return {x.x * own.x, x.y * own.y, x.z * own.z, x.w * own.w};
    }

    // What is left of an RMS norm once the gains are in.
    float norm_factor(float squares) const { return IS_NORMED ? 1 / sqrtf(squares / columns + epsilon) : 1; }
};

float squares_of(float4 x) { return x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w; }
unsigned magnitude(float4 x) { return max(max(magnitude(x.x), magnitude(x.y)), max(magnitude(x.z), magnitude(x.w))); }
uint2 to_halves(float4 x, float gain) { return {to_halves(x.x * gain, x.y * gain), to_halves(x.z * gain, x.w * gain)}; }

// The panels that a warp takes, which are the gate's and the up weight's or else neighbours.
template <Type TYPE>
struct Panels {
    static constexpr int ROWS = IS_GATED ? PANEL_ROWS : PANELS * PANEL_ROWS;

    const Byte* of[PANELS];
    int bytes;

    // A panel beyond the weight's end is its last again.
    Panels(const Matmul& matmul, const Output& output, int first_row, int expert) {
        bytes = Tile<TYPE>::header_bytes(matmul.tiles()) + matmul.tiles() * Tile<TYPE>::BYTES;
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            Long number = min(first_row + row_of(panel), output.rows - 1) / PANEL_ROWS;
            const Byte* first = IS_GATED && panel ? output.up_panels : output.panels;
            of[panel] = first + expert * matmul.expert_bytes + number * bytes;
        }
    }

    static constexpr int row_of(int panel) { return IS_GATED ? 0 : panel * PANEL_ROWS; }
};

template <Type TYPE>
struct Chosen {
    static constexpr Type type = TYPE;
};

// Calls `use` with the type and the output that a block works on, and the block's number among that output's.
template <class Use>
__forceinline__ void with_output(const Matmul& matmul, int block, Use use) {
    constexpr Type TYPES[] = {WEIGHTS};
    constexpr int COUNT = sizeof TYPES / sizeof *TYPES;
    constexpr Type FIRST = TYPES[0], SECOND = TYPES[1 % COUNT], THIRD = TYPES[2 % COUNT];
    auto has_begun = [&](int index) { return index < COUNT && block >= matmul.outputs[index].first_block; };
    const int index = has_begun(1) + has_begun(2);
    const Output& output = matmul.outputs[index];
    const int own = block - output.first_block;
    if constexpr (SECOND != FIRST) {
        if (index == 1 || (index == 2 && THIRD == SECOND)) return use(Chosen<SECOND>(), output, own);
    }
    if constexpr (THIRD != FIRST && THIRD != SECOND) {
        if (index == 2) return use(Chosen<THIRD>(), output, own);
    }
    use(Chosen<FIRST>(), output, own);
}
