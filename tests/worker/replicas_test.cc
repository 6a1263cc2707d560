#include <gtest/gtest.h>

#include "comm/client/remote_parameters.h"
#include "ops/copying_collective.h"
#include "ops/devices.h"
#include "tests/support/mailbag.h"
#include "worker/replicas/mirrored_parameters.h"
#include "worker/replicas/reduced_parameters.h"
#include "worker/replicas/replica_threads.h"

namespace congru::test {
namespace {

TEST(Replicas, ABucketLeavesForTheServersBeforeBackwardEnds) {
  constexpr Index kSize = Layout::kDensePieceFloats;
  const Start start{.job = {.cluster = {.servers = 1}},
                    .model_info = {{{"first", {kSize}}, {"last", {kSize}}}}};
  const Layout layout(start.model_info);
  Mailbag mail;
  ReplicaThreads threads({"a", "b"});
  const auto shared = std::make_shared<CopyingCollective::Board>(2);
  ReducedParameters::Board board(2);
  std::vector<std::pair<TaskId, Push>> early;
  threads.run([&](Index rank) {
    const auto cpu = open_cpu(1);
    CopyingCollective collective(*cpu, rank, shared, threads.rendezvous());
    Link link(rank, *cpu, collective, threads.rendezvous());
    RemoteParameters remote(*cpu, layout, start, mail);
    MirroredParameters mirror(rank == 0 ? &remote : nullptr, start.model_info, link);
    ReducedParameters parameters(mirror, start.model_info, link, board, true);
    for (const ParameterId id : {1, 0}) {
      std::fill_n(parameters.gradient(id).data, kSize, static_cast<float>(rank + 1));
      if (rank == 0) early = mail.take<Push>();
      parameters.push(id);
    }
    parameters.end_slice();
  });
  ASSERT_EQ(early.size(), 1);
  EXPECT_TRUE(floats_in(std::get<PieceValues>(early[0].second.parts.at(0)).values) ==
              std::vector<float>(kSize, 3));
  EXPECT_EQ(mail.take<Push>().size(), 1);
}

}  // namespace
}  // namespace congru::test
