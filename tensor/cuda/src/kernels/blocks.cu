// Reads a view of any type.

template <Type TYPE, unsigned LEN, unsigned BYTES>
struct Blocks {
    const Byte* data;

    float operator[](Key position) const { return value<TYPE>(data + position / LEN * BYTES, position % LEN); }
};

// Calls `use` with the view's blocks, so that the type is chosen outside its loops. A module is compiled for only the
// types that it reads.
template <class Use>
__forceinline__ auto with_blocks(const View& view, Use use) {
#define USE(type, len, bytes) case type: return use(Blocks<type, len, bytes>{view.data});
    switch (view.type) {
        default:
        EACH_READ_TYPE(USE)
    }
}
