#pragma once

// Loads under which a loop or a search in the ledger could make a request's cost grow with the
// number of those that are open.

#include "tests/bench/loaded_world.hpp"

#include <bit>

namespace regroup::runtime {

struct load {
  const char* name;
  void (*send)(loaded_world&);
  /// What some of its requests must fail with.
  std::optional<errc> error{};
};

inline constexpr std::array barrier_and_join_loads{
    load{"all-reduce and barrier in turn",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count / 2; ++i) {
             w.all_reduce(0);
             w.barrier();
           }
         }},
    load{"barriers with deadlines in no order",
         [](loaded_world& w) {
           w.all_reduce(0);
           for (std::size_t i = 0; i < w.count; ++i)
             w.barrier(w.any_deadline(i));
           w.pass_deadlines();
         },
         errc::deadline_exceeded},
    load{"scale and join in turn, each rank far ahead of the next",
         [](loaded_world& w) {
           for (const auto rank : loaded_world::everyone) {
             for (std::size_t i = 0; i < w.count / 6; ++i) {
               w.scale(w.words(rank, 0));
               w.join(w.words(rank, 0), "step");
             }
           }
         }},
    load{"joins of two teams in turn, on the last rank to come",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count / 4; ++i)
             w.join(w.words(2, 0), "step", "right");
           for (std::size_t i = 0; i < w.count / 4; ++i)
             w.join(w.words(0, 0), "step", "left");
           for (std::size_t i = 0; i < w.count / 2; ++i)
             w.join(w.words(1, 0), "step", i % 2 == 0 ? "left" : "right");
         }},
    load{"joins that a chain meets in the opposite order",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count / 3; ++i) {
             w.join(w.words(0, i), std::to_string(i), "left");
             w.scale(w.words(0, i));
           }
           for (auto i = w.count / 3; i-- != 0;)
             w.join(w.words(1, i), std::to_string(i), "left", {.chain = 1});
         }},
    load{"joins behind one chain, which another meets in the opposite order",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count / 3; ++i) {
             w.scale(w.words(0, i), {.chain = 2});
             w.join(w.words(0, i), std::to_string(i), "left");
           }
           for (auto i = w.count / 3; i-- != 0;)
             w.join(w.words(1, i), std::to_string(i), "left", {.chain = 1});
         }},
    load{"teams created and destroyed beside open joins",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count / 2; ++i)
             w.join(w.words(0, i), std::to_string(i), "left");
           for (std::size_t i = 0; i < w.count / 4; ++i) {
             w.core.create_team({}, "brief", loaded_world::everyone);
             w.answer_until(w.count / 2);
             w.core.destroy_team("brief");
           }
           w.core.destroy_team("left");
         },
         errc::destroyed},
};

inline constexpr std::array queue_loads{
    load{"cancels, each of its own tag",
         [](loaded_world& w) {
           for (std::size_t i = 1; i <= w.count; ++i)
             w.upload(w.words(0, i), {.tag = i});
           for (std::size_t i = 1; i <= w.count; ++i)
             w.core.cancel(i);
         },
         errc::cancelled},
    load{"cancels on one range, the newest first",
         [](loaded_world& w) {
           for (std::size_t i = 1; i <= w.count; ++i)
             i % 3 == 0 ? w.download(w.words(0, 0), {.tag = i})
                        : w.upload(w.words(0, 0), {.tag = i});
           for (auto i = w.count; i != 0; --i)
             w.core.cancel(i);
         },
         errc::cancelled},
    load{"cancels of writes to all, the newest first, ahead of writes to words",
         [](loaded_world& w) {
           for (std::size_t i = 1; i <= w.count / 2; ++i)
             w.scale(w.words(0, 0, w.count), {.tag = i});
           for (std::size_t i = 0; i < w.count / 2; ++i)
             w.upload(w.words(0, i));
           for (auto i = w.count / 2; i != 0; --i)
             w.core.cancel(i);
         },
         errc::cancelled},
    load{"cancels of writes to all and to words in turn, the newest first",
         [](loaded_world& w) {
           for (std::size_t i = 1; i <= w.count; ++i)
             i % 16 == 1 ? w.scale(w.words(0, 0, 16), {.tag = i})
                         : w.upload(w.words(0, i % 16), {.tag = i});
           for (auto i = w.count; i != 0; --i)
             w.core.cancel(i);
         },
         errc::cancelled},
    load{"deadlines in no order, behind a window",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i)
             w.upload(w.words(0, i), w.any_deadline(i));
           w.pass_deadlines();
         },
         errc::deadline_exceeded},
    load{"deadlines in no order, waiting for scratch",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i)
             w.all_reduce(i, w.any_deadline(i));
           w.pass_deadlines();
         },
         errc::deadline_exceeded},
    load{"deadlines in no order, behind other kernels",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i)
             w.scale(w.words(0, i), w.any_deadline(i));
           w.pass_deadlines();
         },
         errc::deadline_exceeded},
    load{"both priorities in turn",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i)
             w.upload(w.words(0, i), {.priority = i % 2 == 0 ? priority::high : priority::normal});
         }},
    load{"a look at the status after every tenth",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i) {
             w.core.allocate({}, 0, dtype::u8, 1);
             if (i % 10 == 0 && w.core.in_flight() == 0)
               throw std::runtime_error{"nothing is in flight"};
           }
         }},
};

inline constexpr std::array range_loads{
    load{"leases to read and write words, behind a read of all",
         [](loaded_world& w) {
           w.download(w.words(0, 0, w.count));
           for (std::size_t i = 0; i < w.count; ++i)
             w.core.lease({}, w.words(0, i), i % 2 == 0 ? access::read : access::write);
         }},
    load{"reads of one range, and writes to the next",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i)
             i % 2 == 0 ? w.download(w.words(0, 0, 5)) : w.upload(w.words(0, 5, 5));
         }},
    load{"reads of a sliding window, and writes just past them",
         [](loaded_world& w) {
           const auto window = std::bit_floor(w.count) + 1;
           for (std::size_t i = 0; i < w.count / 2; ++i)
             w.core.lease({}, w.words(0, i, window), access::read);
           for (std::size_t i = 0; i < w.count / 2; ++i)
             w.upload(w.words(0, (w.count / 2) + window + i));
         }},
    load{"writes to ever shorter ranges",
         [](loaded_world& w) {
           for (auto size = w.count; size != 0; --size)
             w.scale(w.words(0, 0, size));
         }},
    load{"steps of one sequence that write words, and then read all",
         [](loaded_world& w) {
           const auto half = w.count / 2;
           const auto write = [&](program_writer& to) {
             std::optional<failure> problem;
             for (std::size_t i = 0; !problem && i < w.count; ++i) {
               const auto from = i < half ? w.words(0, half + i) : w.words(0, 0, half);
               problem = loaded_world::add_scale(
                   to, from, i < half ? w.words(0, i) : w.words(0, w.count, half));
             }
             return problem;
           };
           w.core.compute({}, {"sequence", {}, false, {}, write});
         }},
};

inline constexpr std::array fault_loads{
    load{"another rank's worker dies after every hundredth",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i) {
             w.upload(w.words(0, 0));
             if (i % 100 == 0)
               w.replace_worker(1);
           }
         }},
    load{"allocations that two deaths have made suspects",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i)
             w.core.allocate({}, 0, dtype::u8, 1);
           w.answer_until(w.count - 1);
           w.replace_worker(0);
           w.replace_worker(0);
         }},
    load{"a rank is lost, and all shrink",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i) {
             auto how = w.any_deadline(i);
             how.may_shrink = true;
             w.all_reduce(i, how);
           }
           w.core.node_lost(std::array{2}, "it was chosen");
         }},
    load{"a rank is lost, and all fail",
         [](loaded_world& w) {
           for (std::size_t i = 0; i < w.count; ++i)
             w.all_reduce(i, w.any_deadline(i));
           w.core.node_lost(std::array{2}, "it was chosen");
         },
         errc::rank_down},
};

inline constexpr std::array<std::span<const load>, 4> all_loads{barrier_and_join_loads, queue_loads,
                                                                range_loads, fault_loads};

} // namespace regroup::runtime
