#pragma once

#include <regroup/client.hpp>
#include <regroup/config_file.hpp>
#include <regroup/error.hpp>
#include <regroup/node.hpp>
#include <regroup/protocol.hpp>
#include <regroup/served.hpp>
#include <regroup/world.hpp>
