// A row of half precision is scaled into range by a power of two, whose exponent follows its slices.

const ROW_QUADS = 8u * SLICES + 2u;

fn power_of_two(exponent: i32) -> f32 {
    return from_bits(u32(exponent + 127) << 23u);
}
