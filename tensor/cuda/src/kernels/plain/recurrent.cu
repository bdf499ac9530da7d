// The ops that carry state from token to token. A thread takes one column of a slot through every token.

// Calls `step` for each token, with the `len` elements of the column that starts at `first` loaded into `working`.
template <class Step>
void recur(const View& state, Long slot_len, const View& slots, float* working, Long first, int len, Step step) {
    auto column_in = [&](float* slot) { return Row{slot + first, state.width()}; };
    auto saved = [&](int slot) { return column_in(reinterpret_cast<float*>(state.data) + slot * slot_len); };
    Row column = column_in(working);
    for (int token = 0; token < slots.rows(); token++) {
        int source = slots.integer(2 * token), target = slots.integer(2 * token + 1);
        for (int at = 0; at < len && source != NO_SLOT; at++) column[at] = source == EMPTY_SLOT ? 0 : saved(source)[at];
        step(token, column);
        for (int at = 0; at < len && target != NO_SLOT; at++) saved(target)[at] = column[at];
    }
}

// The history is [slot, earlier row, channel].
KERNEL causal_conv(View result, View history, View slots, View x, View weight, float* working) {
    if (thread_index() >= x.width()) return;
    int channel = thread_index(), earlier = history.len(1);
    Row taps = weight.row(channel);
    recur(history, history.stride(2), slots, working, channel, earlier, [&](int token, Row column) {
        float present = x.row(token)[channel], total = 0;
        for (int at = 0; at < earlier; at++) {
            total += taps[at] * column[at];
            column[at] = at + 1 < earlier ? column[at + 1] : present;
        }
        result.row(token)[channel] = total + taps[earlier] * present;
    });
}

// The memory is [slot, head, key element, value element]. Without the correction, this is the selective scan.
KERNEL delta_rule(
    View result, View memory, View slots, View queries, View keys, View values, View log_decays, View strengths,
    float* working, int corrects
) {
    int heads = memory.len(2), key_heads = keys.len(1), depth = keys.width();
    if (thread_index() >= Long(heads) * memory.width()) return;
    int head = thread_index() / memory.width(), element = thread_index() % memory.width();
    Long first = head * memory.stride(2) + element;
    recur(memory, memory.stride(3), slots, working, first, depth, [&](int token, Row column) {
        int shared = token * key_heads + head / (heads / key_heads);
        Row query = queries.row(shared), key = keys.row(shared);
        float decay = expf(log_decays.row(token)[head]), recalled = 0, answer = 0;
        for (int at = 0; at < depth; at++) recalled += key[at] * (column[at] *= decay);
        float value = values.row(token * heads + head)[element];
        float surprise = strengths.row(token)[head] * (corrects ? value - recalled : value);
        for (int at = 0; at < depth; at++) answer += query[at] * (column[at] += key[at] * surprise);
        result.row(token * heads + head)[element] = answer;
    });
}
