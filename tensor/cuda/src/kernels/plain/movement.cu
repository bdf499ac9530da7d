// The ops that move elements. A thread makes one element of the result.

// Integers keep their bits, and all else goes through a float.
__forceinline__ void move(const View& to, unsigned index, const View& from, Long position) {
    if (to.type == I32 && from.type == I32) {
        to.integer(index) = reinterpret_cast<const int*>(from.data)[position];
        return;
    }
    float element = with_blocks(from, [&](auto blocks) { return blocks[position]; });
    if (to.type == I32) {
        to.integer(index) = __float2int_rz(element);
    } else {
        to[index] = element;
    }
}

KERNEL copy(View result, View x) {
    FOR_ELEMENT(result, index);
    move(result, index, x, x.position(index));
}

KERNEL fill(View result, float number) {
    FOR_ELEMENT(result, index);
    result[index] = number;
}

KERNEL iota(View result) {
    FOR_ELEMENT(result, index);
    result.integer(index) = index;
}

KERNEL gather(View result, View table, View indices, Guard guard) {
    FOR_ELEMENT(result, index);
    int row = guard.pick(indices.integer(index / result.width()));
    move(result, index, table, table.row_start(row) + index % result.width() * table.stride(0));
}

KERNEL take(View result, View x, View indices, Guard guard) {
    FOR_ELEMENT(result, index);
    result[index] = x.row(index / result.width())[guard.pick(indices.integer(index))];
}

// Each result looks for what is added to it, so the order of the sum never varies.
KERNEL scatter_add(View result, View base, View indices, View rows, Guard guard) {
    FOR_ELEMENT(result, index);
    int row = index / result.width(), column = index % result.width();
    float total = base[index];
    for (int added = 0; added < indices.size(); added++) {
        if (guard.pick(indices.integer(added)) == row) total += rows.row(added)[column];
    }
    result[index] = total;
}

KERNEL spread(View result, View x, View indices, Guard guard) {
    FOR_ELEMENT(result, index);
    int first = index / result.width() * x.width(), column = index % result.width();
    float total = 0;
    for (int added = first; added < first + x.width(); added++) {
        if (guard.pick(indices.integer(added)) == column) total += x[added];
    }
    result[index] = total;
}
