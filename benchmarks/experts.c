/* Spreads a kernel of experts.ispc over the cores, with OpenMP. */
enum { PARTS = 64 };

/* A kernel declares only the arrays that it has. The calling convention ignores the others. */
typedef void Kernel(int part, int parts, int n, int m, void *, void *, void *, void *);

void run_in_parts(Kernel *kernel, int n, int m, void *arrays[4]) {
#pragma omp parallel for schedule(dynamic)
    for (int part = 0; part < PARTS; part++)
        kernel(part, PARTS, n, m, arrays[0], arrays[1], arrays[2], arrays[3]);
}
