#pragma once

#include <boost/describe/class.hpp>
#include <boost/describe/enum.hpp>

// Lists a struct's fields, after its definition, so that wire.cpp can write and read it as JSON.
#define CORDON_FIELDS(Struct, ...) BOOST_DESCRIBE_STRUCT(Struct, (), (__VA_ARGS__))
