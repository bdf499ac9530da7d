// A row of half precision lies in eights, so that one load takes them. It is scaled into range by a power of two, and
// the factor that undoes that follows its slices.

const ROW_OCTETS = 4u * SLICES + 1u;
