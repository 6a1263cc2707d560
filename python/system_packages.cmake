# pip cannot fetch C++ libraries, so this names all that are missing at once, and not one for each attempt.
set(missing)
foreach(entry
    cppzmq-dev:zmq.hpp libcereal-dev:cereal/cereal.hpp libcli11-dev:CLI/CLI.hpp libcsv-dev:csv.h libfmt-dev:fmt/core.h
    libhwy-dev:hwy/highway.h libicu-dev:unicode/ucnv.h libisal-dev:isa-l/crc.h libprotozero-dev:protozero/pbf_writer.hpp
    librandom123-dev:Random123/philox.h libsentencepiece-dev:sentencepiece_trainer.h libsodium-dev:sodium.h
    libtomlplusplus-dev:toml++/toml.h libxxhash-dev:xxhash.h libzmq3-dev:zmq.h nlohmann-json3-dev:nlohmann/json.hpp
    libboost-dev:boost/beast.hpp zlib1g-dev:zlib.h)
  string(REPLACE ":" ";" entry ${entry})
  list(POP_FRONT entry package header)
  unset(folder)
  find_path(folder ${header} NO_CACHE)
  if(NOT folder)
    list(APPEND missing ${package})
  endif()
endforeach()
find_program(pkg_config pkg-config NO_CACHE)
if(NOT pkg_config)
  list(APPEND missing pkg-config)
endif()
if(missing)
  list(JOIN missing " " missing)
  # The leading space keeps CMake from wrapping the line.
  message(FATAL_ERROR " Congru needs system packages. On Debian or Ubuntu: sudo apt install ${missing}")
endif()
