#include "tests/gpu/emulated.h"

// What the real program finds, refuses or works around before its first step.

namespace congru::test {
namespace {

class GpuStart : public OnEmulatedGpus {
 protected:
  void expect_refusal(const Ended& ended, int status, const Words& parts) const {
    EXPECT_EQ(ended.status, status) << ended.err;
    EXPECT_TRUE(mentions(ended.err, parts));
    EXPECT_TRUE(events(run_folder, "step").empty());
  }

  std::vector<double> losses() const { return series(events(run_folder, "step"), "loss"); }
};

// At this width the persistent kernel needs clusters. A GPU without them has cuDNN's GRU.
Words wide_gru() { return set({"model.hidden=129", "model.layers=1", "data.valid=[]", "data.test=[]"}); }

TEST_F(GpuStart, DevicesListsTheGpusAsEmulatedWithTheirLinksAndVersions) {
  emulate("gpus=5 memory_mib=2048 architecture=86 nvlink=0,3/1,4 cudnn=91001 nccl=23003 cublas=130200");
  EXPECT_TRUE(mentions(congru({"devices"}).out, {"cuda:4   Emulated GPU, 2.0 GiB, compute capability 86",
                                                 "GPUs 0, 3", "GPUs 1, 4", "9.10.1", "2.30.3", "13.2"}));
}

TEST_F(GpuStart, HiddenGpusAreRenumberedWithTheirLinks) {
  emulate("gpus=4 nvlink=1,3");
  ::setenv("CUDA_VISIBLE_DEVICES", "3,0,1", 1);
  EXPECT_TRUE(mentions(congru({"devices"}).out, {"GPUs 0, 2"}));
  ::setenv("CUDA_VISIBLE_DEVICES", "", 1);
  expect_refusal(train({}), 3, {"CUDA_VISIBLE_DEVICES=\"\" leaves no GPU visible"});
  ::unsetenv("CUDA_VISIBLE_DEVICES");
}

TEST_F(GpuStart, WhatIsMissingOrTooOldIsNamed) {
  emulate("gpus=0");
  expect_refusal(train({}), 3, {"the NVIDIA driver finds no GPU"});
  emulate("driver=12040");
  expect_refusal(train({}), 3, {"driver is too old", "CUDA 12.4", "needs 13.0"});
  emulate("cudnn=91001");
  expect_refusal(train(set({"train.precision=bf16"})), 3, {"cuDNN 9.13 or later", "has cuDNN 9.10"});
  emulate("architecture=75");
  expect_refusal(train(set({"train.precision=tf32"})), 3, {"compute capability 75", "fp32"});
  EXPECT_TRUE(succeeded(train({})));
  emulate("memory_mib=512");
  expect_refusal(train({}), 3, {"GPU memory", "512 MiB", "1 GiB for NVIDIA", "--device cpu"});
}

// cuDNN 8 is reported to corrupt batches of mixed lengths, and numbers its versions in another way.
TEST_F(GpuStart, ACudnnThatIsTooOldForMixedLengthsIsRefusedByVersion) {
  emulate("cudnn=8801");
  expect_refusal(train({}), 3, {"cuDNN is version 8.8.1", "9 or later"});
}

TEST_F(GpuStart, OneGpuLeavesTheOthersUntouched) {
  const Path log = sandbox / "log";
  emulate("gpus=3 log=" + log.string());
  for (const std::string servers : {"0", "1"})
    EXPECT_TRUE(succeeded(train({"--gpus", "1", "--servers", servers})));
  EXPECT_TRUE(succeeded(congru({"eval", run_folder, sandbox / "test.txt", "--gpus", "1"})));
  EXPECT_TRUE(succeeded(congru({"predict", run_folder, "--gpus", "1", "--length", "2"}, "w1\n")));
  EXPECT_TRUE(succeeded(congru({"devices"})));
  std::string each_process = "context on GPU 1\ncuDNN handle with CUBLAS_WORKSPACE_CONFIG=:4096:2\n";
  EXPECT_EQ(read_file(log), each_process + each_process + each_process + each_process);

  std::filesystem::remove(log);
  EXPECT_TRUE(succeeded(train({"--gpus", "1,2"})));
  EXPECT_TRUE(mentions(read_file(log), {"context on GPU 1", "context on GPU 2"}));
  EXPECT_FALSE(mentions(read_file(log), {"context on GPU 0"}));
}

TEST_F(GpuStart, ACollectiveThatHangsOrSumsWronglyIsRefusedWithItsGpusAndAFix) {
  for (const auto& [fault, finding] : {std::pair{"hung_collective", "stuck"},
                                       {"wrong_sum", "is wrong"},
                                       {"failed_collective", "unhandled system error"}}) {
    emulate(fmt::format("gpus=4 fault={} fault_gpu=3", fault));
    for (const std::string servers : {"0", "1"}) {
      expect_refusal(train(Words{"--gpus", "1,3", "--servers", servers} + set({"cluster.timeout_seconds=2"})),
                     1, {"check at start", "GPUs 1 and 3", finding, "NCCL_P2P_DISABLE=1", "--gpus 1"});
    }
  }
}

TEST_F(GpuStart, GpusThatNcclCannotConnectAreRefusedWithAFix) {
  emulate("gpus=2");
  // NCCL refuses two ranks on one GPU.
  ::setenv("CUDA_VISIBLE_DEVICES", "1,1", 1);
  expect_refusal(train({}), 1, {"GPUs 0 and 1 cannot be connected", "invalid usage", "--shm-size"});
  ::unsetenv("CUDA_VISIBLE_DEVICES");
}

TEST_F(GpuStart, AGpuThatComputesWronglyIsRefused) {
  emulate("gpus=4 fault=wrong_product fault_gpu=2");
  expect_refusal(train({"--gpus", "1,2"}), 1, {"cuda:2", "check at start", "softmax", "where the CPU gives"});
}

TEST_F(GpuStart, EvalAndPredictRefuseSuchAGpuToo) {
  ASSERT_TRUE(succeeded(train(wide_gru() + Words{"--gpus", "0"})));
  emulate("architecture=80 fault=wrong_gru");
  for (const Ended& ended :
       {congru({"eval", run_folder, sandbox / "test.txt"}), congru({"predict", run_folder}, "w1\n")}) {
    EXPECT_EQ(ended.status, 1);
    EXPECT_TRUE(mentions(ended.err, {"cuda:0", "check at start", "GRU"}));
    EXPECT_EQ(ended.out, "");
  }
}

TEST_F(GpuStart, AMistakeInTheEmulatorsSettingsIsNamed) {
  for (const auto& [settings, reason] : {std::pair{"falt=crash", "the settings are"},
                                         {"fault=crash,seed=1", "the faults are"},
                                         {"gpus=2 fault_gpu=2", "gpus=2"},
                                         {"gpus=2 nvlink=0,2", "gpus=2"},
                                         {"nvlink=0-1", "0,1/2,3"},
                                         {"seed=-1", "whole number"},
                                         {"log=/dev/null/log", "cannot be written"}}) {
    ::setenv("CONGRU_EMULATOR", settings, 1);
    const Ended ended = congru({"devices"});
    EXPECT_EQ(ended.status, 2) << settings;
    EXPECT_TRUE(mentions(ended.err, {reason}));
  }
}

TEST_F(GpuStart, TheGruIsCheckedAtTheJobsOwnWidth) {
  const Words with_cudnn = set({"cluster.persistent_gru=false"});
  emulate("fault=wrong_gru fault_width=19");
  expect_refusal(train(with_cudnn), 1, {"cuda:0", "check at start", "GRU of 19 units"});
  emulate("fault=wrong_gru fault_width=16");
  EXPECT_TRUE(succeeded(train(with_cudnn)));
}

TEST_F(GpuStart, TheGruIsCheckedInTheJobsOwnDirections) {
  emulate("fault=wrong_reverse_gru");
  EXPECT_TRUE(succeeded(train(set({"cluster.persistent_gru=false"}))));
  run_folder = sandbox / "classifier";
  expect_refusal(
      congru(Words{"train", write_kind_job(sandbox, "classifier"), "--out", run_folder, "--device", "cuda"} +
             set({"model.bidirectional=true", "cluster.persistent_gru=false"})),
      1, {"check at start", "bidirectional GRU"});
}

// One multiprocessor would give cuDNN every batch of more than 15 lanes at this width.
TEST_F(GpuStart, AFaultOfCudnnStopsNoJobThatThePersistentKernelCanRun) {
  const Words keys = set({"model.hidden=128", "model.layers=1", "train.batch=16", "train.slices=1",
                          "train.length=2", "data.valid=[]", "data.test=[]"});
  emulate("gpus=1");
  ASSERT_TRUE(succeeded(train(keys)));
  const std::vector<double> expected = losses();
  ASSERT_EQ(expected.size(), 3);
  emulate("multiprocessors=1 fault=wrong_gru");
  const Ended ended = train(keys);
  EXPECT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.err, {"cuDNN's GRU for large batches is not used"}));
  EXPECT_EQ(losses(), expected);
}

TEST_F(GpuStart, AFastPathThatFailsItsCheckGivesWayWithALine) {
  emulate("gpus=2 architecture=80");
  const Ended sound = train(wide_gru());
  ASSERT_TRUE(succeeded(sound));
  EXPECT_FALSE(mentions(sound.err, {"is not used"}));
  const std::vector<double> expected = losses();
  ASSERT_EQ(expected.size(), 3);
  for (const auto& [settings, line] :
       {std::pair{"fault=refused_cluster", "the persistent GRU kernel is not used"},
        {"architecture=80 fault=refused_capture", "CUDA graph replay is not used"},
        {"architecture=80 fault=wrong_replay", "CUDA graph replay is not used"}}) {
    emulate(fmt::format("gpus=2 {}", settings));
    const Ended ended = train(wide_gru());
    EXPECT_TRUE(succeeded(ended));
    EXPECT_TRUE(mentions(ended.err, {"cuda:0 and cuda:1", line}));
    EXPECT_EQ(losses(), expected) << settings;
    EXPECT_TRUE(mentions(train(wide_gru() + Words{"--servers", "1"}).err, {"worker/0", line}));
  }
}

TEST_F(GpuStart, AGraphThatIsRefusedOnlyLaterGivesWayToo) {
  emulate("architecture=80");
  ASSERT_TRUE(succeeded(train(wide_gru())));
  const std::vector<double> expected = losses();
  // The check at start has three lanes, and some of the job's slices have two.
  emulate("architecture=80 fault_batch=2 fault=refused_capture");
  const Ended ended = train(wide_gru());
  EXPECT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.err, {"warning: ", "is not used"}));
  EXPECT_EQ(losses(), expected);
}

}  // namespace
}  // namespace congru::test
