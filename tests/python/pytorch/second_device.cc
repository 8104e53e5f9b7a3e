// PyTorch's private back end as two devices in host memory, with a current device, streams and an allocator.

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

constexpr auto TYPE = c10::DeviceType::PrivateUse1;

static thread_local int current_device;
static thread_local int64_t current_streams[2];

// The test reads and sets these.
extern "C" {
int64_t allocations, live_allocations, copies, copies_between_devices;
int get_current_device() { return current_device; }
void set_current_stream(int device, int64_t stream) { current_streams[device] = stream; }
}

struct Devices : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override { return TYPE; }
    c10::DeviceIndex deviceCount() const noexcept override { return 2; }
    c10::Device getDevice() const override { return {TYPE, c10::DeviceIndex(current_device)}; }
    void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
    void uncheckedSetDevice(c10::Device device) const noexcept override { current_device = device.index(); }
    c10::Device exchangeDevice(c10::Device device) const override {
        c10::Device old = getDevice();
        setDevice(device);
        return old;
    }
    c10::Stream getStream(c10::Device device) const override {
        return c10::Stream(c10::Stream::UNSAFE, device, current_streams[device.index()]);
    }
    c10::Stream exchangeStream(c10::Stream stream) const override {
        c10::Stream old = getStream(stream.device());
        set_current_stream(stream.device_index(), stream.id());
        return old;
    }
    // Work is done when it is queued, so nothing has to wait.
    void record(void **, const c10::Stream &, c10::DeviceIndex, c10::EventFlag) const override {}
    void block(void *, const c10::Stream &) const override {}
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Devices);

static struct Hooks : at::PrivateUse1HooksInterface {
    Hooks() { at::RegisterPrivateUse1HooksInterface(this); }
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
} hooks;

static struct Memory : c10::Allocator {
    c10::DataPtr allocate(size_t size) override {
        allocations++, live_allocations++;
        void *data = aligned_alloc(64, size / 64 * 64 + 64);
        return {data, data, [](void *data) { live_allocations--, free(data); }, Devices().getDevice()};
    }
    void copy_data(void *target, const void *source, size_t size) const override { memcpy(target, source, size); }
} memory;

template <typename T> using Maybe = std::optional<T>;

static at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, Maybe<at::ScalarType> dtype,
                                Maybe<at::Layout>, Maybe<at::Device> device, Maybe<bool>) {
    c10::DeviceGuard guard(*device);
    c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
    return at::detail::empty_strided_generic(sizes, strides, &memory, keys, dtype.value_or(at::kFloat));
}

static at::Tensor empty(at::IntArrayRef sizes, Maybe<at::ScalarType> dtype, Maybe<at::Layout>, Maybe<at::Device> device,
                        Maybe<bool>, Maybe<at::MemoryFormat> format) {
    c10::DeviceGuard guard(*device);
    c10::DispatchKeySet keys(c10::DispatchKey::PrivateUse1);
    return at::detail::empty_generic(sizes, &memory, keys, dtype.value_or(at::kFloat), format);
}

static at::Tensor copy_from(const at::Tensor &source, const at::Tensor &target, bool) {
    auto on_cpu = [](const at::Tensor &own) { return at::from_blob(own.data_ptr(), own.sizes(), own.strides(), own.dtype()); };
    copies++, copies_between_devices += source.device() != target.device();
    on_cpu(target).copy_(on_cpu(source));
    return target;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
    library.impl("empty_strided", empty_strided);
    library.impl("empty.memory_format", empty);
    library.impl("as_strided", at::native::as_strided_tensorimpl);
    library.impl("_copy_from", copy_from);
}
