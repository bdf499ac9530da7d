// Operands and results. No pointer is `__restrict__`, since a step may run in place.

#define VARIANT(type, len, bytes) type,
enum Type { EACH_TYPE(VARIANT) };

constexpr int RANK = 6, LAST = RANK - 1;

struct Row {
    float* first;
    Long stride;

    float& operator[](Long column) const { return first[column * stride]; }
};

// A strided window, measured in elements, as `arguments.rs` lays it out. Axes of length 1 fill the front.
struct View {
    Byte* data;
    Long offset;
    Long strides[RANK];
    unsigned lens[RANK];
    Type type;

    // Counts from the last axis, which is 0.
    int len(int axis) const { return lens[LAST - axis]; }
    Long stride(int axis) const { return strides[LAST - axis]; }
    int width() const { return len(0); }
    Long rows() const { return Long(len(1)) * len(2) * len(3) * len(4) * len(5); }
    Long size() const { return rows() * width(); }

    Long row_start(unsigned row) const {
        Long start = offset;
#pragma unroll
        for (int axis = 1; axis < RANK; axis++) {
            if (len(axis) > 1) {
                start += row % len(axis) * stride(axis);
                row /= len(axis);
            }
        }
        return start;
    }

    // These take an index in row-major order.
    Long position(unsigned index) const { return row_start(index / width()) + index % width() * stride(0); }
    float& operator[](unsigned index) const { return reinterpret_cast<float*>(data)[position(index)]; }
    int& integer(unsigned index) const { return reinterpret_cast<int*>(data)[position(index)]; }

    Row row(unsigned row) const { return {reinterpret_cast<float*>(data) + row_start(row), stride(0)}; }
};

// Each declares the index of the thread's element or the warp's row, and ends the threads that have none.
#define FOR_ELEMENT(result, index) \
    if (thread_index() >= result.size()) return; \
    const unsigned index = thread_index()

#define FOR_ROW(view, index) \
    if (warp_index() >= view.rows()) return; \
    const unsigned index = warp_index()

// Where a step says that it met an index out of range.
struct Guard {
    int* fault;
    int node;
    int limit;

    int pick(int index) const {
        if (index >= 0 && index < limit) return index;
        atomicMin(fault, node);
        return 0;
    }
};
