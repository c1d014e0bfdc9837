// Takes one step of the heat equation, checks it, and handles a wrong call.
#include <cmath>
#include <cstdio>
#include <kernels.hpp>
#include <vector>

int main() try {
  constexpr int rows = 64, columns = 96, hot = 10 * columns + 20;
  std::vector<float> field(rows * columns);
  field[hot] = 1;

  kernels::Buffer<float> before(field.size()), after(field.size());
  before.upload(field.data());
  const kernloom::View<const float, 2> u(before.data(), {rows, columns});
  kernels::heat_step(u, 0.125f, kernloom::View<float, 2>(after.data(), {rows, columns}));
  after.download(field.data());

  std::printf("centre %g, neighbour %g\n", field[hot], field[hot + columns]);
  if (std::fabs(field[hot] - 0.5f) > 1e-6f || std::fabs(field[hot + columns] - 0.125f) > 1e-6f) return 1;

  try {
    kernels::heat_step(u, 0.125f, kernloom::View<float, 2>(after.data(), {columns, rows}));
  } catch (const kernloom::Error& error) {
    std::printf("refused: %s\n", error.what());
    return error.status == KERNLOOM_WRONG_VALUE ? 0 : 1;
  }
  return 1;
} catch (const kernloom::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
