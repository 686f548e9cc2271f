// What kernels compiled for the host need from scheduler.cpp.
#pragma once

struct Dim3 {
  unsigned x, y, z;
};

extern Dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace host_cuda {

// Where in the source a thread waits. All that wait together must do so at the same one.
struct Site {
  const char* file;
  int line;
};

// Waits for the whole block. Returns whether any thread passed true.
bool meet_block(bool flag, Site site);

// Waits for the whole warp. Returns the value that each lane passed.
const unsigned long long* meet_warp(unsigned mask, unsigned long long value, Site site);

// Calls `thread` once for each thread of the grid. Returns what went wrong, or null.
const char* run_grid(void (*thread)(void**), void** arguments, Dim3 grid, Dim3 block,
                     unsigned long long seed);

}  // namespace host_cuda
