"""Deploy definitions of well-known architectures, written out from their published layouts."""

from minicaffe.pycaffe import layers as L
from minicaffe.pycaffe import params as P
from minicaffe.pycaffe import to_proto


def conv(x, outputs, kernel=1, stride=1, pad=0, **more):
    return L.Convolution(x, num_output=outputs, kernel_size=kernel, stride=stride, pad=pad, **more)


def relu(x):
    return L.ReLU(x, in_place=True)


def normalised(x, *settings, **more):
    x = L.BatchNorm(conv(x, *settings, bias_term=False, **more), in_place=True)
    return L.Scale(x, bias_term=True, in_place=True)


def pool(x, kernel=3, stride=2, pad=0, kind=P.Pooling.MAX):
    return L.Pooling(x, pool=kind, kernel_size=kernel, stride=stride, pad=pad)


def mean(x):
    return L.Pooling(x, pool=P.Pooling.AVE, global_pooling=True)


def lrn(x):
    return L.LRN(x, local_size=5, alpha=1e-4, beta=0.75)


def dense(x, outputs):
    return L.InnerProduct(x, num_output=outputs)


def classifier(x):
    for _ in range(2):
        x = L.Dropout(relu(dense(x, 4096)), in_place=True)
    return dense(x, 1000)


def lenet(x):
    x = pool(conv(pool(conv(x, 20, 5), 2), 50, 5), 2)
    return dense(relu(dense(x, 500)), 10)


def cifar_quick(x):
    x = relu(pool(conv(x, 32, 5, pad=2)))
    for outputs in (32, 64):
        x = pool(relu(conv(x, outputs, 5, pad=2)), kind=P.Pooling.AVE)
    return dense(dense(x, 64), 10)


def caffenet(x):
    x = lrn(pool(relu(conv(x, 96, 11, 4))))
    x = lrn(pool(relu(conv(x, 256, 5, pad=2, group=2))))
    for outputs, group in ((384, 1), (384, 2), (256, 2)):
        x = relu(conv(x, outputs, 3, pad=1, group=group))
    return classifier(pool(x))


def googlenet(x):
    def inception(x, one, before_three, three, before_five, five, pooled):
        return L.Concat(
            relu(conv(x, one)),
            relu(conv(relu(conv(x, before_three)), three, 3, pad=1)),
            relu(conv(relu(conv(x, before_five)), five, 5, pad=2)),
            relu(conv(pool(x, 3, 1, 1), pooled)),
        )

    x = lrn(pool(relu(conv(x, 64, 7, 2, 3))))
    x = lrn(relu(conv(relu(conv(x, 64)), 192, 3, pad=1)))
    for stage in (
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ):
        x = pool(x)
        for widths in stage:
            x = inception(x, *widths)
    return dense(L.Dropout(mean(x), dropout_ratio=0.4, in_place=True), 1000)


def resnet(depths, bottleneck):
    def build(x):
        x = pool(relu(normalised(x, 64, 7, 2, 3)))
        for stage, blocks in enumerate(depths):
            width = 64 * 2**stage
            outputs = 4 * width if bottleneck else width
            for block in range(blocks):
                stride = 2 if stage and not block else 1
                shortcut = x if block else normalised(x, outputs, 1, stride)
                if bottleneck:
                    x = relu(normalised(x, width, 1, stride))
                    x = normalised(relu(normalised(x, width, 3, 1, 1)), outputs)
                else:
                    x = normalised(relu(normalised(x, width, 3, stride, 1)), width, 3, 1, 1)
                x = relu(L.Eltwise(shortcut, x))
        return dense(mean(x), 1000)

    return build


def mobilenet(x):
    x, width = relu(normalised(x, 32, 3, 2, 1)), 32
    for outputs in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if outputs > width > 32 else 1
        x = relu(normalised(x, width, 3, stride, 1, group=width))
        x, width = relu(normalised(x, outputs)), outputs
    return conv(mean(x), 1000)


def squeezenet(x):
    x = relu(conv(x, 64, 3, 2))
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = pool(x)
        for width in stage:
            x = relu(conv(x, width))
            x = L.Concat(relu(conv(x, 4 * width)), relu(conv(x, 4 * width, 3, pad=1)))
    return mean(relu(conv(L.Dropout(x, in_place=True), 1000)))


def vgg16(x):
    for outputs, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(count):
            x = relu(conv(x, outputs, 3, pad=1))
        x = pool(x, 2)
    return classifier(x)


def network_in_network(x):
    for stage in ((192, 160, 96, 5), (192, 192, 192, 5), (192, 192, 10, 3)):
        *widths, kernel = stage
        x = relu(conv(x, widths[0], kernel, pad=kernel // 2))
        x = relu(conv(relu(conv(x, widths[1])), widths[2]))
        x = pool(x) if kernel == 5 else mean(x)
    return x


# name: (layers, input, training batch)
STANDARD = {
    "LeNet": (lenet, (1, 28, 28), 64),
    "CIFAR-10-quick": (cifar_quick, (3, 32, 32), 100),
    "CaffeNet": (caffenet, (3, 227, 227), 32),
    "GoogLeNet": (googlenet, (3, 224, 224), 8),
    "ResNet-50": (resnet((3, 4, 6, 3), True), (3, 224, 224), 8),
    "MobileNet": (mobilenet, (3, 224, 224), 8),
    "SqueezeNet-1.1": (squeezenet, (3, 227, 227), 16),
}
OTHERS = {
    "VGG-16": (vgg16, (3, 224, 224), 4),
    "ResNet-152": (resnet((3, 8, 36, 3), True), (3, 224, 224), 2),
    "ResNet-18": (resnet((2, 2, 2, 2), False), (3, 224, 224), 20),
    "Network-in-Network": (network_in_network, (3, 32, 32), 50),
}


def definition(name):
    """A net's NetParameter at batch 1, and its training batch."""
    build, shape, batch = {**STANDARD, **OTHERS}[name]
    return to_proto(L.Softmax(build(L.Input(shape={"dim": [1, *shape]})))), batch
