// What versioned_tasks.cpp links to.

extern "C" [[gnu::visibility("default")]] int helper_offset() {
  return 100;
}
