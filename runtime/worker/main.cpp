#include "runtime/worker/worker.hpp"

int main() {
  return regroup::runtime::run_worker(REGROUP_VERSION);
}
