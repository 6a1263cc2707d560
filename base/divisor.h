#pragma once

#include <cstdint>

namespace congru {

// Divides by one number again and again, with a multiplication, which is several times as quick.
class Divisor {
 public:
  struct Result {
    std::uint64_t quotient;
    std::uint64_t remainder;
  };

  constexpr explicit Divisor(std::uint64_t divisor)
      : divisor_(divisor), inverse_(~std::uint64_t{0} / divisor) {}

  constexpr Result divide(std::uint64_t number) const {
    // The estimate is right, or too low by one.
    const auto estimate = static_cast<std::uint64_t>(static_cast<__uint128_t>(number) * inverse_ >> 64U);
    const std::uint64_t left = number - estimate * divisor_;
    const std::uint64_t more = left >= divisor_ ? 1 : 0;
    return {estimate + more, left - more * divisor_};
  }

 private:
  std::uint64_t divisor_;
  std::uint64_t inverse_;
};

}  // namespace congru
