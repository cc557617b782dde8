# The toolchain of scripts/portable-wheels: a compiler that targets glibc 2.28, and libraries that
# need no newer glibc. gRPC and protobuf have the same versions as in the Debian build, which CI
# tests.
channels:
  - conda-forge
dependencies:
  - sysroot_linux-64=2.28
  - gxx_linux-64=12
  - pkg-config
  - libgrpc=1.51
  - libprotobuf=3.21
  # From version 9 on, RocksDB writes tables that the Debian build's RocksDB cannot read.
  - rocksdb=8
  - cli11=2.4
  - cpp-httplib=0.18
  - gperftools
  - isa-l
  - nlohmann_json=3
  - openssl=3
  - prometheus-cpp=1
  - pugixml=1
  - spdlog=1
  - xxhash
  - zlib
  - zstd
