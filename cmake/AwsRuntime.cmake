# Provides the target aws_runtime: the AWS Common Runtime's HTTP client, credential chain and
# request signer. Debian has no package of them, so they are built from the sources that AWS
# publishes as the Python package awscrt. All build folders of a checkout share one build.
#
# The libraries are static and their symbols are hidden, because a training process may hold another
# copy of them, for example in s3torchconnector.
set(aws_version 0.38.3)
set(aws_sha256 0c9ba8bcd504aec7a7fd1dadd7055e832ef5d9306896954c14ed36814a4a4e91)
# Each library comes after those that it needs.
set(aws_libraries
    s2n aws-c-common aws-c-sdkutils aws-c-cal aws-c-io aws-c-compression aws-c-http aws-c-auth)
set(SHARDKEEP_AWS_FOLDER ${PROJECT_SOURCE_DIR}/build-aws CACHE PATH
    "Where the AWS Common Runtime is downloaded and built")
set(aws_prefix ${SHARDKEEP_AWS_FOLDER}/${aws_version})

function(run_for_aws)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(failed)
    message(FATAL_ERROR "The AWS Common Runtime could not be built: ${ARGN}\n${log}")
  endif()
endfunction()

function(build_aws_runtime)
  file(LOCK ${SHARDKEEP_AWS_FOLDER} DIRECTORY GUARD FUNCTION)
  if(EXISTS ${aws_prefix}/complete)
    return()
  endif()
  message(NOTICE "Building the AWS Common Runtime in ${SHARDKEEP_AWS_FOLDER}")
  set(work ${SHARDKEEP_AWS_FOLDER}/work)
  set(archive ${SHARDKEEP_AWS_FOLDER}/awscrt-${aws_version}.tar.gz)
  file(REMOVE_RECURSE ${work})
  if(NOT EXISTS ${archive})
    # pip must not see the packages of a wheel's isolated build.
    file(WRITE ${work}/requirements.txt "awscrt==${aws_version} --hash=sha256:${aws_sha256}\n")
    run_for_aws(${CMAKE_COMMAND} -E env --unset=PYTHONPATH python3 -m venv ${work}/venv)
    run_for_aws(${CMAKE_COMMAND} -E env --unset=PYTHONPATH ${work}/venv/bin/pip download --no-deps
                --no-binary awscrt --requirement ${work}/requirements.txt
                --dest ${SHARDKEEP_AWS_FOLDER})
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL aws_sha256)
    message(FATAL_ERROR "${archive} has the wrong checksum; remove it")
  endif()
  list(TRANSFORM aws_libraries PREPEND awscrt-${aws_version}/crt/ OUTPUT_VARIABLE wanted)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${work} PATTERNS ${wanted})
  foreach(name ${aws_libraries})
    run_for_aws(${CMAKE_COMMAND} -G Ninja -S ${work}/awscrt-${aws_version}/crt/${name}
                -B ${work}/${name} -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=OFF -DUSE_OPENSSL=ON
                -DUNSAFE_TREAT_WARNINGS_AS_ERRORS=OFF -DCMAKE_POSITION_INDEPENDENT_CODE=ON
                -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_C_VISIBILITY_PRESET=hidden
                "-DCMAKE_C_FLAGS_RELEASE=-O1 -DNDEBUG" -DCMAKE_INSTALL_LIBDIR=lib
                -DCMAKE_INSTALL_PREFIX=${aws_prefix} -DCMAKE_PREFIX_PATH=${aws_prefix})
    run_for_aws(${CMAKE_COMMAND} --build ${work}/${name} --target install)
  endforeach()
  file(REMOVE_RECURSE ${work})
  file(TOUCH ${aws_prefix}/complete)
endfunction()

build_aws_runtime()
add_library(aws_runtime INTERFACE IMPORTED)
target_include_directories(aws_runtime INTERFACE ${aws_prefix}/include)
list(REVERSE aws_libraries)
foreach(name ${aws_libraries})
  target_link_libraries(aws_runtime INTERFACE ${aws_prefix}/lib/lib${name}.a)
endforeach()
target_link_libraries(aws_runtime INTERFACE PkgConfig::openssl Threads::Threads ${CMAKE_DL_LIBS})
