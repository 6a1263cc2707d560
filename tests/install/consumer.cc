#include <congru/predictor.h>
#include <congru/store.h>

#include <iostream>

// consumer RUN LINE
int main(int argc, char** argv) {
  if (argc != 3) return 2;
  congru::Store store({.rate = 0.5});
  store.declare_dense("weight", 1);
  std::vector<float> weight{4};
  store.push("weight", weight);
  store.step();
  store.pull("weight", weight);
  std::cout << weight[0] << ' ' << congru::Predictor(argv[1]).predict(argv[2]).text << '\n';
  try {
    store.pull("height", weight);
  } catch (const congru::StoreError&) {
    return 0;
  }
  return 1;
}
