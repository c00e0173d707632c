// The kernels of experts.py, tuned by hand for a CPU. They have the arithmetic of the Atlas kernels,
// but for the order of two sums and for ispc's own `exp`. They check no bounds and have no barriers.
//
// experts.c calls each one once for each of `parts` equal parts of the work. `n` is the length of
// the output, and `m` that of the first input.

#define PART uniform int part, uniform int parts, uniform int n, uniform int m

struct Range {
    int start, stop;
};

static inline uniform Range share_of(uniform int64 length, uniform int part, uniform int parts) {
    uniform Range range = {length * part / parts, length * (part + 1) / parts};
    return range;
}

export void saxpy(PART, uniform float out[], uniform const float x[], uniform const float y[]) {
    uniform Range own = share_of(n, part, parts);
    foreach (i = own.start ... own.stop) out[i] = x[i] * 2.5f + y[i];
}

export void gelu(PART, uniform float out[], uniform const float x[]) {
    uniform Range own = share_of(n, part, parts);
    foreach (i = own.start ... own.stop) {
        float value = x[i];
        float angle = (value + 0.044715f * value * value * value) * 0.7978845608f;
        float one_plus_tanh = 2.0f - 2.0f / (1.0f + exp(angle * 2.0f));
        out[i] = value * 0.5f * one_plus_tanh;
    }
}

static inline int escape_time(float c_re, float c_im) {
    float re = 0, im = 0;
    int steps = 0;
    for (; steps < 256 && re * re + im * im <= 4.0f; steps++) {
        unmasked {  // a lane that has escaped no longer reads its point, so it needs no blend
            float twice_product = 2.0f * re * im;
            re = re * re - im * im + c_re;
            im = twice_product + c_im;
        }
    }
    return steps;
}

export void mandelbrot(PART, uniform uint32 out[]) {
    uniform Range rows = share_of(n, part, parts);
    uniform float pixel = 3.0f / n;
    for (uniform int y = rows.start; y < rows.stop; y++)
        foreach (x = 0 ... n) out[y * n + x] = escape_time(x * pixel - 2.0f, y * pixel - 1.5f);
}

export void blocksum(PART, uniform float out[], uniform const float x[]) {
    uniform Range blocks = share_of(n, part, parts);
    for (uniform int b = blocks.start; b < blocks.stop; b++) {
        float partial = 0;
        foreach (i = 0 ... 256) partial += x[256 * b + i];
        out[b] = reduce_add(partial);
    }
}

// Four rows share each load of b. Every sum still adds its terms in order.
export void matmul(PART, uniform float out[], uniform const float a[], uniform const float b[]) {
    uniform Range bands = share_of(n / 4, part, parts);
    for (uniform int top = 4 * bands.start; top < 4 * bands.stop; top += 4)
        foreach (j = 0 ... n) {
            float sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;
            for (uniform int k = 0; k < n; k++) {
                float factor = b[k * n + j];
                sum0 += a[top * n + k] * factor;
                sum1 += a[(top + 1) * n + k] * factor;
                sum2 += a[(top + 2) * n + k] * factor;
                sum3 += a[(top + 3) * n + k] * factor;
            }
            out[top * n + j] = sum0;
            out[(top + 1) * n + j] = sum1;
            out[(top + 2) * n + j] = sum2;
            out[(top + 3) * n + j] = sum3;
        }
}

export void stencil(PART, uniform float out[], uniform const float x[]) {
    uniform Range rows = share_of(n, part, parts);
    for (uniform int y = rows.start; y < rows.stop; y++) {
        uniform int left = y * n, right = y * n + n - 1;
        out[left] = x[left];
        out[right] = x[right];
        if (0 < y && y < n - 1) {
            foreach (p = left + 1 ... right)
                out[p] = (x[p] + x[p - n] + x[p + n] + x[p - 1] + x[p + 1]) * 0.2f;
        } else {
            foreach (p = left + 1 ... right) out[p] = x[p];
        }
    }
}

// Scalar counting beats a scatter. The caller clears `out`.
export void histogram(PART, uniform uint32 out[], uniform const uint8 x[]) {
    uniform Range own = share_of(m, part, parts);
    uniform uint32 counts[256];
    foreach (bin = 0 ... 256) counts[bin] = 0;
    for (uniform int i = own.start; i < own.stop; i++) counts[x[i]] += 1;
    for (uniform int bin = 0; bin < 256; bin++) atomic_add_global(out + bin, counts[bin]);
}

export void hash(PART, uniform uint32 out[], uniform const uint32 x[]) {
    uniform Range own = share_of(n, part, parts);
    foreach (i = own.start ... own.stop) {
        uint32 state = x[i];
        for (uniform int step = 0; step < 32; step++) {
            state ^= state >> 15;
            state *= 0x2C1B3C6Du;
        }
        out[i] = state;
    }
}

export void gather(PART, uniform float out[], uniform const float table[],
                   uniform const int index[], uniform const float weight[]) {
    uniform Range own = share_of(n, part, parts);
    foreach (i = own.start ... own.stop) {
        float found = table[index[i]];
        out[i] = found * weight[i];
    }
}

export void search(PART, uniform uint32 out[], uniform const uint32 sorted[],
                   uniform const uint32 keys[]) {
    uniform Range own = share_of(n, part, parts);
    foreach (i = own.start ... own.stop) {
        uint32 wanted = keys[i];
        int start = 0, stop = m;
        while (start < stop) {
            int probe = (start + stop) >> 1;
            bool is_further = sorted[probe] < wanted;
            start = select(is_further, probe + 1, start);
            stop = select(is_further, stop, probe);
        }
        out[i] = start;
    }
}

export void collatz(PART, uniform uint32 out[]) {
    uniform Range own = share_of(n, part, parts);
    foreach (i = own.start ... own.stop) {
        int steps = 0;
        for (int64 term = i + 1; term != 1; steps++) {
            bool is_odd = (term & 1) != 0;
            term = select(is_odd, 3 * term + 1, term >> 1);
        }
        out[i] = steps;
    }
}

export void softmax(PART, uniform float out[], uniform const float x[]) {
    uniform Range rows = share_of(n, part, parts);
    for (uniform int start = 256 * rows.start; start < 256 * rows.stop; start += 256) {
        uniform int stop = start + 256;
        float highest = x[start], partial = 0;
        foreach (i = start ... stop) highest = max(highest, x[i]);
        uniform float shift = reduce_max(highest);
        foreach (i = start ... stop) {
            float weight = exp(x[i] - shift);
            out[i] = weight;
            partial += weight;
        }
        uniform float whole = reduce_add(partial);
        foreach (i = start ... stop) out[i] /= whole;
    }
}

struct Body {
    double x, y, z, mass;
};

export void nbody(PART, uniform double out[], uniform const Body bodies[]) {
    uniform Range own = share_of(n, part, parts);
    foreach (i = own.start ... own.stop) {
        double x = bodies[i].x, y = bodies[i].y, z = bodies[i].z, potential = 0;
        for (uniform int j = 0; j < n; j++) {
            uniform Body other = bodies[j];
            double dx = other.x - x, dy = other.y - y, dz = other.z - z;
            potential += other.mass / sqrt(0.01d + dx * dx + dy * dy + dz * dz);
        }
        out[i] = potential;
    }
}

export void roots(PART, uniform float out[], uniform const float x[]) {
    uniform Range own = share_of(n, part, parts);
    foreach (i = own.start ... own.stop) {
        float cube = x[i], guess = x[i], previous;
        do {
            previous = guess;
            guess = (2.0f * guess + cube / (guess * guess)) / 3.0f;
        } while (abs(guess - previous) > 1e-5f * guess);
        out[i] = guess;
    }
}

// The input has a border of one cell, so its rows have m cells.
export void life(PART, uniform uint8 out[], uniform const uint8 x[]) {
    uniform Range rows = share_of(n, part, parts);
    for (uniform int y = rows.start; y < rows.stop; y++) {
        uniform const uint8 *uniform centre = x + (y + 1) * m + 1;
        uniform const uint8 *uniform north = centre - m;
        uniform const uint8 *uniform south = centre + m;
        foreach (j = 0 ... n) {
            uint8 around = north[j - 1] + north[j] + north[j + 1] + centre[j - 1] + centre[j + 1] +
                           south[j - 1] + south[j] + south[j + 1];
            out[y * n + j] = select((around | centre[j]) == (uint8)3, (int8)1, (int8)0);
        }
    }
}
