// A window that slides over planes. A thread makes one element of the result.

struct Axis {
    int plane, size, positions, stride, padding, dilation;

    // The element that a tap covers at a position, or -1 for padding.
    int covered(int position, int tap) const {
        Long element = Long(position) * stride + Long(tap) * dilation - padding;
        return element >= 0 && element < plane ? element : -1;
    }

    // The position at which a tap covers an element, or -1.
    int covering(int element, int tap) const {
        Long start = Long(element) + padding - Long(tap) * dilation;
        return start >= 0 && start % stride == 0 && start / stride < positions ? start / stride : -1;
    }
};

// Elements, taps and positions are each numbered row by row.
struct Window {
    Axis y, x;

    int plane() const { return y.plane * x.plane; }
    int taps() const { return y.size * x.size; }
    int positions() const { return y.positions * x.positions; }

    int covered(int position, int tap) const {
        int row = y.covered(position / x.positions, tap / x.size);
        int column = x.covered(position % x.positions, tap % x.size);
        return row < 0 || column < 0 ? -1 : row * x.plane + column;
    }

    int covering(int element, int tap) const {
        int row = y.covering(element / x.plane, tap / x.size), column = x.covering(element % x.plane, tap % x.size);
        return row < 0 || column < 0 ? -1 : row * x.positions + column;
    }

    // The first of the largest elements under a position, or -1.
    int best(const View& planes, int index, int position) const {
        Key best = 0;
        for (int tap = 0; tap < taps(); tap++) {
            int element = covered(position, tap);
            Key key = element < 0 ? 0 : rank(planes[index * plane() + element], element);
            if (key > best) best = key;
        }
        return position_of(best);
    }
};

KERNEL im2col(View result, View x, Window window) {
    FOR_ELEMENT(result, index);
    int patch = index / window.positions();
    int element = window.covered(index % window.positions(), patch % window.taps());
    result[index] = element < 0 ? 0 : x[patch / window.taps() * window.plane() + element];
}

KERNEL col2im(View result, View patches, Window window) {
    FOR_ELEMENT(result, index);
    float total = 0;
    for (int tap = 0; tap < window.taps(); tap++) {
        int patch = index / window.plane() * window.taps() + tap;
        int position = window.covering(index % window.plane(), tap);
        if (position >= 0) total += patches[patch * window.positions() + position];
    }
    result[index] = total;
}

KERNEL max_pool(View result, View x, Window window) {
    FOR_ELEMENT(result, index);
    int plane = index / window.positions(), element = window.best(x, plane, index % window.positions());
    result[index] = element < 0 ? -infinity() : x[plane * window.plane() + element];
}

KERNEL average_pool(View result, View x, Window window) {
    FOR_ELEMENT(result, index);
    float total = 0;
    for (int tap = 0; tap < window.taps(); tap++) {
        int element = window.covered(index % window.positions(), tap);
        if (element >= 0) total += x[index / window.positions() * window.plane() + element];
    }
    result[index] = total / window.taps();
}

KERNEL unpool(View result, View x, View pooled, Window window) {
    FOR_ELEMENT(result, index);
    int plane = index / window.plane(), element = index % window.plane();
    float total = 0;
    for (int tap = 0; tap < window.taps(); tap++) {
        int position = window.covering(element, tap);
        if (position >= 0 && window.best(x, plane, position) == element) {
            total += pooled[plane * window.positions() + position];
        }
    }
    result[index] = total;
}
