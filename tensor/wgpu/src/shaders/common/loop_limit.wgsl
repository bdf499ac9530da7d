// Once a thread's loops have had 65,535 turns in all, lavapipe ends each after one, with no error. So a last loop,
// whose turns the compiler cannot count, shows whether any was cut short.
fn check_loops() {
    let wanted = counts[0].x | 4u;
    var rebuilt = 0u;
    for (var bit = 1u; bit <= wanted && bit != 0u; bit <<= 1u) {
        rebuilt |= wanted & bit;
    }
    if rebuilt != wanted {
        faults[1] = 1u;
    }
}
