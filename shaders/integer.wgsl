// 32-bit integer arithmetic as NumPy has it. WGSL's own gives `x / 0 == x`, truncates, and wraps shift counts.

fn neg_i32(x: i32) -> i32 { return 0 - x; }

fn neg_u32(x: u32) -> u32 { return 0u - x; }

fn abs_i32(x: i32) -> i32 { return select(x, 0 - x, x < 0); }

fn relu_i32(x: i32) -> i32 { return max(x, 0); }

fn cdiv_u32(a: u32, b: u32) -> u32 { return select(a / b, 0u, b == 0u); }

fn cmod_u32(a: u32, b: u32) -> u32 { return a % b; }

fn floordiv_u32(a: u32, b: u32) -> u32 { return cdiv_u32(a, b); }

fn floormod_u32(a: u32, b: u32) -> u32 { return a % b; }

// On magnitudes, since some drivers leave a negative operand's remainder undefined.
fn cdiv_i32(a: i32, b: i32) -> i32 {
    let size = i32(cdiv_u32(u32(abs_i32(a)), u32(abs_i32(b))));
    return select(size, 0 - size, (a ^ b) < 0);
}

fn cmod_i32(a: i32, b: i32) -> i32 { return select(a - cdiv_i32(a, b) * b, 0, b == 0); }

fn rounds_up(a: i32, b: i32) -> bool { return (cmod_i32(a, b) != 0) & ((a ^ b) < 0); }

fn floordiv_i32(a: i32, b: i32) -> i32 { return cdiv_i32(a, b) - i32(rounds_up(a, b)); }

fn floormod_i32(a: i32, b: i32) -> i32 { return cmod_i32(a, b) + select(0, b, rounds_up(a, b)); }

fn pow_u32(a: u32, b: u32) -> u32 {
    var power = 1u;
    var base = a;
    for (var rest = b; rest != 0u; rest >>= 1u) {
        power *= select(1u, base, (rest & 1u) == 1u);
        base *= base;
    }
    return power;
}

// A negative power truncates to zero unless the base is 1 or -1.
fn pow_i32(a: i32, b: i32) -> i32 { return select(i32(pow_u32(u32(a), u32(b))), 0, (b < 0) & (abs_i32(a) != 1)); }

fn shl_u32(a: u32, b: u32) -> u32 { return select(0u, a << b, b < 32u); }

fn shr_u32(a: u32, b: u32) -> u32 { return select(0u, a >> b, b < 32u); }

fn shl_i32(a: i32, b: i32) -> i32 { return i32(shl_u32(u32(a), u32(b))); }

fn shr_i32(a: i32, b: i32) -> i32 { return a >> min(u32(b), 31u); }

fn sort_key_i32(x: i32) -> vec2u { return vec2u(u32(x) ^ 0x80000000u, 0u); }

fn sort_key_u32(x: u32) -> vec2u { return vec2u(x, 0u); }
